// Run by apple/check.sh, which points VECTORS at an export of A or B and at vectors from Python.
import PromptMoGeCore
import XCTest

private let folder = URL(fileURLWithPath: ProcessInfo.processInfo.environment["VECTORS"] ?? "run-apple/check.sh")

private func vector(_ name: String) throws -> [Float] { try readArray(folder.appendingPathComponent("\(name).bin")) }

private func largestDifference(_ result: [Float]?, _ expected: [Float]) -> Float {
    guard let result, result.count == expected.count else { return .infinity }
    return zip(result, expected).map { abs($0 - $1) }.max() ?? .infinity
}

/// Records what it is asked to do, and fails a stage whose inputs are not there yet.
private final class Recording: Backend, @unchecked Sendable {
    let lock = NSLock(), attentionStarted = DispatchSemaphore(value: 0)
    var tensors: [String: [Float]] = [:], buffers: [String: [Float]] = [:], results: [String: [Float]] = [:]
    var stages: [String] = [], programs: [[Manifest.Dispatch]] = [], failing = ""

    func photo(rgb: [UInt8], size: Size) -> [UInt8] { rgb }
    func write(photo: [UInt8]) { tensors = ["image": []] }
    func write(tensor: String, _ values: [Float]) { tensors[tensor] = values }
    func read(tensor: String) throws -> [Float] { try XCTUnwrap(tensors[tensor]) }
    func write(buffer: String, _ values: [Float]) { buffers[buffer] = values }
    func read(buffer: String, count: Int) throws -> [Float] { try XCTUnwrap(results[buffer] ?? buffers[buffer]) }
    func run(_ program: [Manifest.Dispatch]) { programs.append(program) }

    func predict(_ stage: Manifest.Stage) throws {
        if stage.name == "attention0" { attentionStarted.signal() }
        if stage.overlapped {
            XCTAssertEqual(attentionStarted.wait(timeout: .now() + 10), .success, "the pyramid must run beside attention")
            Thread.sleep(forTimeInterval: 0.05)
        }
        if stage.name == failing { throw PromptMoGeError("\(failing) failed") }
        lock.withLock {
            XCTAssertEqual(stage.inputs.filter { tensors[$0] == nil }, [], stage.name)
            for name in stage.outputs { tensors[name] = [] }
            stages.append(stage.name)
        }
    }
}

// Linux's list of tests needs the class to be Sendable in Swift 6's mode.
final class CoreTests: XCTestCase, @unchecked Sendable {
    private var manifest: Manifest!, readings: Readings!, backend: Recording!, pipeline: Pipeline<Recording>!

    override func setUpWithError() throws {
        (manifest, backend) = (try Manifest(folder: folder), Recording())
        readings = try Readings(size: manifest.sensor, depth: vector("depth"), confidence: vector("confidence").map { UInt8($0) })
        backend.results = ["fit": [1, 0, 500], "depth": try vector("selftest/expected")]
        pipeline = Pipeline(folder: folder, manifest: manifest, backend: backend)
    }

    private func camera() throws -> Intrinsics {
        let v = try vector("camera")
        return Intrinsics(fx: v[0], fy: v[1], cx: v[2], cy: v[3], size: Size(height: Int(v[4]), width: Int(v[5])))
    }

    private func assertFails(_ cause: String, _ work: @autoclosure () throws -> Any, line: UInt = #line) {
        XCTAssertThrowsError(try work(), line: line) { XCTAssert($0.localizedDescription.contains(cause), "\($0)", line: line) }
    }

    func testTheFillAndThePromptsEqualPythons() throws {
        _ = try pipeline.infer([], readings)
        XCTAssertEqual(backend.buffers["sensor"], try vector("filled_depth"))
        XCTAssertEqual(backend.buffers["confidence"], try vector("filled_confidence"))
        for name in ["stem_prompt", "pyramid_prompt"] { XCTAssertLessThan(largestDifference(backend.tensors[name], try vector(name)), 1e-6) }
    }

    func testTheManifestIsReplayedInOrder() throws {
        let result = try pipeline.infer([], readings, refineSteps: 2), gpu = try XCTUnwrap(manifest.gpu)
        XCTAssertEqual(backend.stages.filter { $0 != "pyramid" }, manifest.stages.filter { !$0.overlapped }.map(\.name))
        XCTAssertEqual(backend.programs, [gpu.begin, gpu.refine, gpu.refine, gpu.finish])
        XCTAssertEqual(Set(backend.programs.joined().flatMap(\.buffers) + backend.buffers.keys).subtracting(gpu.buffers.keys), [])
        XCTAssertGreaterThan(try XCTUnwrap(result.milliseconds.first { $0.stage == "pyramid" }).time, 20)
    }

    func testFaultsAreThrownAndNeverPassedOffAsMetres() throws {
        backend.failing = "pyramid"
        assertFails("pyramid failed", try pipeline.infer([], readings))
        backend.failing = ""
        for fit: [Float] in [[1, 0, 31], [-1, 0, 500], [.nan, 0, 500]] {
            backend.results["fit"] = fit
            assertFails("fit to metres", try pipeline.infer([], readings))
        }
        backend.results["counts"] = [Float(bitPattern: 1)]
        assertFails("too scattered", try pipeline.infer([], readings))
        assertFails("under 32", try Readings(size: readings.size, depth: readings.depth.map { _ in .nan }, confidence: readings.confidence))
        assertFails("no manifest.json", try Manifest(folder: folder.appendingPathComponent("selftest")))
    }

    func testSTakesTheReadingsAsTheyAreAndANewerManifestIsRefused() throws {
        var entries = try XCTUnwrap(JSONSerialization.jsonObject(with: Data(contentsOf: folder.appendingPathComponent("manifest.json"))) as? [String: Any])
        let stage: [String: Any] = [
            "name": "S", "group": "S", "package": "S", "processor": "neural_engine", "overlapped": false,
            "inputs": ["image", "lidar_depth", "lidar_conf"], "outputs": ["depth", "uncertainty"],
        ]
        let other = folder.appendingPathComponent("selftest/small")
        func reopened() throws -> Manifest {
            try FileManager.default.createDirectory(at: other, withIntermediateDirectories: true)
            try JSONSerialization.data(withJSONObject: entries).write(to: other.appendingPathComponent("manifest.json"))
            return try Manifest(folder: other)
        }
        (entries["gpu"], entries["stages"], entries["tensors"]) = (nil, [stage], ["depth": [1], "uncertainty": [1]])
        XCTAssertNotNil(try Pipeline(folder: other, manifest: reopened(), backend: backend).infer([], readings).uncertainty)
        XCTAssertEqual(backend.tensors["lidar_depth"], readings.depth)
        entries["format_version"] = 2
        assertFails("newer", try reopened())
    }

    func testTheSelfTestTellsRightFromWrong() throws {
        XCTAssert(try pipeline.selfTest().passed)
        for factor: Float in [1.01, .nan, 0] {
            backend.results["depth"] = try vector("selftest/expected").map { $0 * factor }
            XCTAssertFalse(try pipeline.selfTest().passed)
        }
    }

    func testTheSelfTestFailsWhereOnlyAProbesPixelsAreWrong() throws {
        let probes = try XCTUnwrap(manifest.self_test.probes)
        XCTAssertFalse(probes.isEmpty)
        for probe in probes {
            var depth = try vector("selftest/expected")
            let pixels: [Int32] = try readArray(folder.appendingPathComponent(probe.pixels))
            for pixel in pixels { depth[Int(pixel)] *= 1 - 1.1 * probe.tolerance }
            backend.results["depth"] = depth
            let test = try pipeline.selfTest()
            XCTAssertEqual(test.medianDifference, 0)
            XCTAssert(try XCTUnwrap(test.failure).contains("would show"))
        }
    }

    func testAnExportIsListedOnceWholeAndCompiledAnewWhenReplaced() throws {
        let files = FileManager.default, documents = folder.deletingLastPathComponent().appendingPathComponent(UUID().uuidString)
        let copy = documents.appendingPathComponent("copy"), file = copy.appendingPathComponent("manifest.json")
        try files.createDirectory(at: documents, withIntermediateDirectories: true)
        try files.copyItem(at: folder, to: copy)
        XCTAssertEqual(findExports(in: documents).map(\.lastPathComponent), ["copy"])
        let before = try compiledFolder(of: copy)
        XCTAssertEqual(try compiledFolder(of: copy), before)
        try (Data(contentsOf: file) + Data(" ".utf8)).write(to: file)
        XCTAssertNotEqual(try compiledFolder(of: copy), before)
        try files.removeItem(at: copy.appendingPathComponent("decoder.mlpackage"))
        XCTAssertEqual(findExports(in: documents), [])
    }

    func testComputeUnitsAndPlacement() {
        var placement = Placement()
        for stage in manifest.stages where ["embedding", "stem", "attention0", "mlp0"].contains(stage.name) {
            XCTAssertEqual(ComputeUnits.cpu.resolved(for: stage), .cpu)
            placement.count(ComputeUnits.planned.resolved(for: stage) == .gpu ? .gpu : .neuralEngine, in: stage.group)
        }
        XCTAssertEqual(placement.description, "ViT: 2 on the Neural Engine, 1 on the GPU\nstem: 1 on the GPU")
    }

    /// This fails to compile, in Swift 6's mode, unless each type may cross threads.
    func testWhatAnAppHandsToOtherThreadsIsSendable() {
        func sendable<T: Sendable>(_: T.Type) {}
        sendable((Pipeline<Recording>, Manifest, Readings, DepthResult, SelfTestResult, Placement).self)
        sendable((PointCloud, Intrinsics, Pose, CaptureWriter).self)
    }

    func testTheCloudEqualsPythonsAndATapFindsItsPoint() throws {
        let cloud = PointCloud(depth: try vector("filled_depth"), size: manifest.sensor, intrinsics: try camera())
        XCTAssertLessThan(largestDifference(cloud.points.flatMap { [$0.x, $0.y, $0.z] }, try vector("cloud")), 1e-5)
        XCTAssertEqual(cloud.pick(origin: .zero, direction: cloud.points[7]), 7)
        XCTAssertNil(cloud.pick(origin: .zero, direction: -cloud.points[7]))
    }

    /// Python reads this scan back afterwards.
    func testRecordingAScan() throws {
        let scan = folder.appendingPathComponent("scan"), numbers = try vector("arkit_pose"), writer = try CaptureWriter(folder: scan)
        let pose = Pose(arkitColumns: (0..<4).map { SIMD4(numbers[4 * $0..<4 * $0 + 4]) })
        for number in 0..<3 {
            let jpeg = try Data(contentsOf: folder.appendingPathComponent("photo.jpg"))
            try writer.add(jpeg: jpeg, readings: readings, intrinsics: camera(), pose: pose, timestamp: 100 + Double(number) / 4)
        }
        XCTAssertEqual(writer.count, 3)
        assertFails("already exists", try CaptureWriter(folder: scan))
    }
}
