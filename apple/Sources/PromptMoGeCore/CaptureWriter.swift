import Foundation

/// Writes frames as a folder that `open_capture` reads. It is whole after every frame, and holds no location.
public final class CaptureWriter: @unchecked Sendable {
    private struct Frame: Encodable {
        let name: String, timestamp: Double, width: Int, height: Int, intrinsics: [[Float]], pose: [[Float]]?
    }

    public let folder: URL
    private let lock = NSLock()
    private var encodedFrames: [String] = []  // guarded by the lock
    public var count: Int { lock.withLock { encodedFrames.count } }

    public init(folder: URL) throws {
        guard !FileManager.default.fileExists(atPath: folder.path) else {
            throw PromptMoGeError("\(folder.lastPathComponent) already exists")
        }
        self.folder = folder
        for stream in ["rgb", "depth", "confidence"] {
            try FileManager.default.createDirectory(at: folder.appendingPathComponent(stream), withIntermediateDirectories: true)
        }
    }

    /// `intrinsics` are the photo's. A pose must be in a world whose +Y is up, as ARKit's is.
    public func add(jpeg: Data, readings: Readings, intrinsics camera: Intrinsics, pose: Pose?, timestamp: Double) throws {
        lock.lock()
        defer { lock.unlock() }
        let name = String(format: "%06d", encodedFrames.count)
        let matrix = [[camera.fx, 0, camera.cx], [0, camera.fy, camera.cy], [0, 0, 1]]
        let frame = Frame(name: name, timestamp: timestamp, width: camera.size.width, height: camera.size.height, intrinsics: matrix, pose: pose?.rows)
        let frames = encodedFrames + [String(decoding: try JSONEncoder().encode(frame), as: UTF8.self)]
        let cameras = #"{"format_version": 1, "up": [0, 1, 0], "frames": ["# + frames.joined(separator: ",\n") + "]}\n"
        // The depth comes last, since a reader counts frames by it.
        for (path, data) in [
            ("rgb/\(name).jpg", jpeg),
            ("confidence/\(name).npy", npy(readings.confidence, "|u1", readings.size)),
            ("cameras.json", Data(cameras.utf8)),
            ("depth/\(name).npy", npy(readings.depth, "<f4", readings.size)),
        ] {
            try data.write(to: folder.appendingPathComponent(path), options: .atomic)
        }
        encodedFrames = frames
    }

    private func npy<Element: Numeric>(_ values: [Element], _ type: String, _ size: Size) -> Data {
        let header = "{'descr': '\(type)', 'fortran_order': False, 'shape': (\(size.height), \(size.width)), }"
        // The format pads its 10 first bytes and the header to a multiple of 64, here 128.
        let padded = header.padding(toLength: 117, withPad: " ", startingAt: 0) + "\n"
        return Data([0x93] + Array("NUMPY".utf8) + [1, 0, 118, 0] + Array(padded.utf8)) + values.withUnsafeBytes { Data($0) }
    }
}
