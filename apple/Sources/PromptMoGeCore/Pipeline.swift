import Foundation

/// What runs an export: Core ML's tensors and stages, and the GPU's buffers and kernels.
/// An overlapped stage's `predict` is called on another thread, beside those of other stages.
public protocol Backend: AnyObject, Sendable {
    associatedtype Photo
    func photo(rgb: [UInt8], size: Size) throws -> Photo
    func write(photo: Photo) throws
    func write(tensor: String, _ values: [Float]) throws
    func read(tensor: String) throws -> [Float]
    func predict(_ stage: Manifest.Stage) throws
    func write(buffer: String, _ values: [Float]) throws
    func read(buffer: String, count: Int) throws -> [Float]
    func run(_ dispatches: [Manifest.Dispatch]) throws
}

public struct DepthResult: Sendable {
    public let size: Size
    /// Metres, row by row; 0 where the model sees no surface.
    public let depth: [Float]
    /// Metres that the error stays within on 90 % of pixels, if the model has that head.
    public let uncertainty: [Float]?
    /// By group of stages, in order. An overlapped stage counts only for the time spent waiting for it.
    public let milliseconds: [(stage: String, time: Double)]

    /// A line for each of those, and their total.
    public var timings: String {
        let total = (stage: "total", time: milliseconds.map(\.time).reduce(0, +))
        return (milliseconds + [total]).map { "\($0.stage): " + String(format: "%.1f ms", $0.time) }.joined(separator: "\n")
    }
}

private struct Stopwatch {
    var totals: [(stage: String, time: Double)] = []

    mutating func time(_ stage: String, _ work: () throws -> Void) rethrows {
        let start = DispatchTime.now().uptimeNanoseconds
        try work()
        let time = Double(DispatchTime.now().uptimeNanoseconds - start) / 1e6
        if let index = totals.firstIndex(where: { $0.stage == stage }) { totals[index].time += time } else { totals.append((stage, time)) }
    }
}

/// A stage that runs on another thread. `failure` is read only after `done`.
private final class Overlapped: @unchecked Sendable {
    let stage: Manifest.Stage, done = DispatchGroup()
    var failure: Error?

    init(_ stage: Manifest.Stage, work: @escaping @Sendable () throws -> Void) {
        self.stage = stage
        DispatchQueue.global(qos: .userInitiated).async(group: done) {
            do { try work() } catch { self.failure = error }
        }
    }
}

/// Replays a manifest. Its tensors hold one frame, so calls from several threads take turns.
public final class Pipeline<Engine: Backend>: Sendable {
    public let folder: URL, manifest: Manifest, backend: Engine
    private let turn = NSLock()

    public init(folder: URL, manifest: Manifest, backend: Engine) {
        (self.folder, self.manifest, self.backend) = (folder, manifest, backend)
    }

    /// Throws rather than give depth that is not in metres. S ignores `refineSteps`.
    public func infer(_ photo: Engine.Photo, _ readings: Readings, refineSteps: Int = 1) throws -> DepthResult {
        guard readings.size == manifest.sensor, refineSteps >= 0 else {
            throw PromptMoGeError("this export takes a \(manifest.sensor.width)×\(manifest.sensor.height) sensor, and 0 or more steps")
        }
        turn.lock()
        defer { turn.unlock() }
        var clock = Stopwatch(), readings = readings, depth: [Float] = []
        try clock.time("inputs") {
            if manifest.gpu != nil { readings = readings.filled() }
            try backend.write(photo: photo)
            try write(readings)
        }
        try runStages(&clock)
        guard let gpu = manifest.gpu else {
            let uncertainty = try manifest.tensors["uncertainty"].map { _ in try backend.read(tensor: "uncertainty") }
            depth = try backend.read(tensor: "depth")
            return DepthResult(size: manifest.output, depth: depth, uncertainty: uncertainty, milliseconds: clock.totals)
        }
        try clock.time("buffer copy") {
            for name in ["encoded", "points", "mask"] { try backend.write(buffer: name, backend.read(tensor: name)) }
            try backend.write(buffer: "sensor", readings.depth)
            try backend.write(buffer: "confidence", readings.confidence.map(Float.init))
            try backend.write(buffer: "counts", [0])
        }
        try clock.time("refiner") {
            try backend.run(gpu.begin)
            // Each step is committed alone, so that the screen is drawn between them and none runs long enough to be ended.
            for _ in 0..<refineSteps { try backend.run(gpu.refine) }
        }
        try clock.time("fit") {
            try backend.run(gpu.finish)
            depth = try metres()
        }
        return DepthResult(size: manifest.output, depth: depth, uncertainty: nil, milliseconds: clock.totals)
    }

    private func write(_ readings: Readings) throws {
        guard let stem = manifest.tensors["stem_prompt"], let pyramid = manifest.tensors["pyramid_prompt"] else {
            try backend.write(tensor: "lidar_depth", readings.depth)
            return try backend.write(tensor: "lidar_conf", readings.confidence.map(Float.init))
        }
        let forStem = Size(height: stem[2], width: stem[3]), forPyramid = Size(height: pyramid[2], width: pyramid[3])
        let prompt = resizedNearest(readings.prompt(), from: readings.size, to: forStem)
        try backend.write(tensor: "stem_prompt", prompt)
        try backend.write(tensor: "pyramid_prompt", resizedNearest(prompt, from: forStem, to: forPyramid))
    }

    private func runStages(_ clock: inout Stopwatch) throws {
        var running: [Overlapped] = []
        defer { running.forEach { $0.done.wait() } }  // after an error too, so that the next frame starts clean
        for stage in manifest.stages {
            for other in running where other.stage.outputs.contains(where: stage.inputs.contains) {
                clock.time(other.stage.group) { other.done.wait() }
                if let failure = other.failure { throw failure }
            }
            if stage.overlapped {
                running.append(Overlapped(stage) { [backend] in try backend.predict(stage) })
            } else {
                try clock.time(stage.group) { try backend.predict(stage) }
            }
        }
    }

    private func metres() throws -> [Float] {
        guard try backend.read(buffer: "counts", count: 1)[0].bitPattern == 0 else {
            throw PromptMoGeError("the depth is too scattered for the refiner's buffers; use 0 refinement steps for this frame")
        }
        let fit = try backend.read(buffer: "fit", count: 3)
        let (scale, usable) = (fit[0], fit[2])
        guard usable >= Float(minReadings), scale > 0 else {
            throw PromptMoGeError("the fit to metres failed: it had \(usable.rounded()) confident readings, and a scale of \(scale)")
        }
        return try backend.read(buffer: "depth", count: manifest.output.count)
    }
}
