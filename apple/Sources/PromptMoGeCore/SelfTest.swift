import Foundation

public struct SelfTestResult: Sendable {
    /// Why it failed, if it did.
    public let failure: String?
    /// From PyTorch's depth, as a share of it.
    public let medianDifference: Float
    public let result: DepthResult
    public var passed: Bool { failure == nil }
}

/// The 90th percentile may be this many times the limit of the median, as in Python's `self_test.py`.
private let tailFactor: Float = 10

private func quantile(_ share: Double, of values: [Float]) -> Float {
    values.isEmpty ? 1 : values.sorted()[Int(share * Double(values.count))]
}

/// From 0 to 1. Where only one of the two has a finite depth above 0, it is 1.
private func relativeDifference(_ depth: Float, _ expected: Float) -> Float {
    if depth == expected { return 0 }
    return depth.isFinite && depth > 0 ? abs(depth - expected) / max(depth, expected) : 1
}

extension Pipeline {
    /// Runs the export's reference frame, and compares the result with PyTorch's.
    public func selfTest() throws -> SelfTestResult {
        let test = manifest.self_test
        let readings = try Readings(size: manifest.sensor, depth: array(test.lidar_depth), confidence: array(test.lidar_conf))
        let rgb: [UInt8] = try array(test.image)
        let expected: [Float] = try array(test.expected)
        guard rgb.count == 3 * manifest.photo.count, expected.count == manifest.output.count else {
            throw PromptMoGeError("the export's self-test files are cut short")
        }
        let result = try infer(backend.photo(rgb: rgb, size: manifest.photo), readings)
        let onSurfaces = zip(result.depth, expected).filter { $0 != 0 || $1 != 0 }.map(relativeDifference)
        let median = quantile(0.5, of: onSurfaces)
        let agrees = median <= test.tolerance && quantile(0.9, of: onSurfaces) <= tailFactor * test.tolerance
        let failure = try agrees ? failedProbe(result.depth, expected) : "the whole map differs from PyTorch's"
        return SelfTestResult(failure: failure, medianDifference: median, result: result)
    }

    private func array<Element: Numeric>(_ name: String) throws -> [Element] {
        try readArray(folder.appendingPathComponent(name))
    }

    /// Most pixels are right even with no network, so each likely fault is looked for where it would show.
    private func failedProbe(_ depth: [Float], _ expected: [Float]) throws -> String? {
        for probe in manifest.self_test.probes ?? [] {
            let stored: [Int32] = try array(probe.pixels)
            let pixels = stored.map(Int.init)
            guard pixels.allSatisfy(depth.indices.contains) else { throw PromptMoGeError("\(probe.pixels) is damaged") }
            if quantile(0.5, of: pixels.map { relativeDifference(depth[$0], expected[$0]) }) > probe.tolerance {
                return "the depth is wrong where \(probe.fault) would show"
            }
        }
        return nil
    }
}
