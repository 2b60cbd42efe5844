import Foundation
import Observation
import PromptMoGe

/// A result, ready to show.
struct Shot: Sendable {
    let cloud: PointCloud, colours: [SIMD3<Float>], uncertainty: [Float]?

    init(_ result: DepthResult, of frame: CameraFrame) {
        let cloud = PointCloud(depth: result.depth, size: result.size, intrinsics: frame.intrinsics)
        let bytes = Pictures.rgba(frame.photo, size: result.size), linear: [Float] = (0..<256).map { pow(Float($0) / 255, 2.2) }
        func light(_ pixel: Int, _ channel: Int) -> Float { linear[Int(bytes[4 * pixel + channel])] }
        self.cloud = cloud
        colours = cloud.pixels.map { SIMD3<Float>(light($0, 0), light($0, 1), light($0, 2)) }
        uncertainty = result.uncertainty.map { map in cloud.pixels.map { map[$0] } }
    }
}

/// The app's state. Exports and captures are folders in its Documents, which Files and Finder show.
@MainActor @Observable final class Studio {
    let camera = Camera()
    var refineSteps = 1
    var computeUnits = ComputeUnits.planned
    var shot: Shot?
    private(set) var status = "Copy an export into this app's folder in Files or Finder, then choose it."
    private(set) var exports: [URL] = []
    private(set) var model: DepthModel?
    private(set) var busy = false
    private(set) var recording: Task<Void, Never>?

    /// Neither a recording nor a long load involves a touch, so the screen would lock and end it.
    var needsScreenAwake: Bool { busy || recording != nil }

    func start() {
        do { try camera.start() } catch { status = error.localizedDescription }
    }

    /// Runs until its task is cancelled. A copy from Finder arrives while the app stays in front, with no event.
    func watchExports() async {
        // Files hides an app's folder while it is empty.
        let note = URL.documentsDirectory.appendingPathComponent("Copy exports here.txt")
        try? Data("Copy the folder that promptmoge convert --format coreml wrote into this one.\n".utf8).write(to: note)
        repeat {
            let found = await Task.detached { findExports(in: .documentsDirectory) }.value
            if found != exports { exports = found }
        } while (try? await Task.sleep(for: .seconds(2))) != nil
    }

    private func perform(_ doing: String, _ work: @escaping @MainActor () async throws -> String) {
        (busy, status) = (true, doing)
        Task {
            do { status = try await work() } catch { status = error.localizedDescription }
            busy = false
        }
    }

    private func newCapture(_ kind: String) throws -> CaptureWriter {
        let stamp = Date.now.formatted(Date.ISO8601FormatStyle(timeSeparator: .omitted, includingFractionalSeconds: true))
        return try CaptureWriter(folder: URL.documentsDirectory.appendingPathComponent("captures/\(kind)-\(stamp)"))
    }

    func load(_ export: URL) {
        perform("Loading. The first time takes minutes.") { [self] in
            model = nil
            model = try await DepthModel.load(export, computeUnits: computeUnits)
            return "Loaded \(export.lastPathComponent)"
        }
    }

    func shoot(with model: DepthModel) {
        perform("Measuring") { [self] in
            let frame = try camera.frame(), steps = refineSteps
            let result = try await camera.paused { try model.infer(frame.photo, frame.readings, refineSteps: steps) }
            shot = await Task.detached { Shot(result, of: frame) }.value
            return result.timings
        }
    }

    func selfTest(_ model: DepthModel) {
        perform("Testing") { [self] in
            let test = try await camera.paused { try model.selfTest() }
            let difference = String(format: "%.3f %%", 100 * test.medianDifference)
            let verdict = test.failure.map { "FAILED: \($0)" } ?? "Passed"
            return "\(verdict)\n\(difference) from PyTorch\n" + test.result.timings
        }
    }

    func showPlacement(of model: DepthModel) {
        perform("Asking Core ML") { try await "Operations\n" + model.backend.placement().description }
    }

    func saveFrame() {
        perform("Saving") { [self] in
            let frame = try camera.frame(), writer = try newCapture("frame")
            try await Task.detached { try frame.save(with: writer) }.value
            return "Saved \(writer.folder.lastPathComponent)"
        }
    }

    func toggleRecording() {
        if let recording { return recording.cancel() }
        recording = Task {
            do {
                let writer = try newCapture("scan")
                try await camera.record(with: writer) { status = "Recorded \($0) frames" }
                status = "Saved \(writer.count) frames as \(writer.folder.lastPathComponent)"
            } catch { status = error.localizedDescription }
            recording = nil
        }
    }

    /// Between two of the shot's points, by their numbers.
    func measure(_ ends: [Int]) {
        guard let shot, ends.count == 2 else { return status = "Tap a second point" }
        let span = shot.cloud.points[ends[1]] - shot.cloud.points[ends[0]], distance = length(of: span)
        status = String(format: "%.3f m", distance)
        guard let uncertainty = shot.uncertainty, distance > 0 else { return }
        // An error in depth moves a point along its ray, and only the part along the line counts.
        let bounds = ends.map { end -> Float in
            let point = shot.cloud.points[end], along: Float = (point * span).sum() / distance
            return uncertainty[end] * along / point.z
        }
        status += String(format: " ± %.3f", hypot(bounds[0], bounds[1]))
    }
}
