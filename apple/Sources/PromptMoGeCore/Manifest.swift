import Foundation

/// A fault whose message can be shown to the user.
public struct PromptMoGeError: LocalizedError {
    public let errorDescription: String?
    public init(_ message: String) { errorDescription = message }
}

/// Height and width, as the manifest lists them.
public struct Size: Decodable, Equatable, Sendable {
    public let height: Int, width: Int
    public var count: Int { height * width }

    public init(height: Int, width: Int) { (self.height, self.width) = (height, width) }

    public init(from decoder: Decoder) throws {
        var sides = try decoder.unkeyedContainer()
        (height, width) = (try sides.decode(Int.self), try sides.decode(Int.self))
    }
}

/// What `promptmoge convert --format coreml` wrote, and the order to run it in.
public struct Manifest: Decodable, Sendable {
    /// One Core ML package. Its features are named after the tensors that they read and write.
    public struct Stage: Decodable, Sendable {
        public enum Processor: String, Decodable, Sendable { case gpu, neuralEngine = "neural_engine" }
        public let name: String, group: String, package: String
        public let processor: Processor
        public let inputs: [String], outputs: [String]
        public let overlapped: Bool
    }

    /// A kernel takes `numbers` as its first buffer, then `buffers`.
    public struct Dispatch: Decodable, Equatable, Sendable {
        public static let threadsPerGroup = 256
        public let kernel: String
        public let groups: [Int], numbers: [UInt32], buffers: [String]
    }

    /// The refiner and the fit. A buffer with an offset is that part of the weights file; the others start as zeros.
    public struct GPU: Decodable, Sendable {
        public struct Buffer: Decodable, Sendable { public let bytes: Int, offset: Int? }
        public let weights: String, kernels: String
        public let buffers: [String: Buffer]
        public let begin: [Dispatch], refine: [Dispatch], finish: [Dispatch]
        /// Kernels that do the work of others with SIMD-group matrices, by the name of the one that each replaces.
        public let with_matrices: [String: String]?
    }

    /// The pixels that one likely fault would change most, and the limit of their median relative difference.
    public struct Probe: Decodable, Sendable {
        public let fault: String, pixels: String
        public let tolerance: Float
    }

    public struct SelfTest: Decodable, Sendable {
        public let image: String, lidar_depth: String, lidar_conf: String, expected: String
        public let tolerance: Float
        /// Absent from the exports of promptmoge 0.2.0.
        public let probes: [Probe]?
    }

    public static let formatVersion = 1
    public let photo: Size, sensor: Size, output: Size
    public let tensors: [String: [Int]]
    public let stages: [Stage]
    public let gpu: GPU?
    public let self_test: SelfTest

    public init(folder: URL) throws {
        struct Version: Decodable { let format_version: Int }
        let file = folder.appendingPathComponent("manifest.json")
        guard let data = try? Data(contentsOf: file) else {
            throw PromptMoGeError("\(folder.lastPathComponent) has no manifest.json; choose a folder that convert wrote")
        }
        if let version = try? JSONDecoder().decode(Version.self, from: data), version.format_version > Self.formatVersion {
            throw PromptMoGeError("\(folder.lastPathComponent) was made by a newer promptmoge; upgrade to open it")
        }
        guard let manifest = try? JSONDecoder().decode(Self.self, from: data) else {
            throw PromptMoGeError("\(folder.lastPathComponent)/manifest.json is damaged, or not of a Core ML export")
        }
        self = manifest
    }
}

/// A raw little-endian file.
public func readArray<Element: Numeric>(_ file: URL) throws -> [Element] {
    let data = try Data(contentsOf: file)
    var values = [Element](repeating: 0, count: data.count / MemoryLayout<Element>.stride)
    _ = values.withUnsafeMutableBytes { data.copyBytes(to: $0, count: $0.count) }
    return values
}
