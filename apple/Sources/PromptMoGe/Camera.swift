#if os(iOS)
import ARKit
import CoreImage
import PromptMoGeCore

/// One moment of the camera, in the sensor's landscape layout. Nothing in it changes, its image included.
public struct CameraFrame: @unchecked Sendable {
    public let photo: CIImage, readings: Readings, intrinsics: Intrinsics, timestamp: Double
    /// Nil while ARKit is unsure of it.
    public let pose: Pose?

    public init(_ frame: ARFrame) throws {
        guard let depth = frame.sceneDepth, let confidence = depth.confidenceMap else { throw PromptMoGeError("the LiDAR has no readings yet") }
        guard CVPixelBufferGetPixelFormatType(depth.depthMap) == kCVPixelFormatType_DepthFloat32,
              CVPixelBufferGetPixelFormatType(confidence) == kCVPixelFormatType_OneComponent8
        else { throw PromptMoGeError("the LiDAR's maps are not float32 metres and 8-bit confidence") }
        let grid = Size(height: CVPixelBufferGetHeight(depth.depthMap), width: CVPixelBufferGetWidth(depth.depthMap))
        let camera = frame.camera, matrix = camera.intrinsics, columns = camera.transform.columns
        let size = Size(height: Int(camera.imageResolution.height), width: Int(camera.imageResolution.width))
        photo = CIImage(cvPixelBuffer: frame.capturedImage)
        readings = try Readings(size: grid, depth: values(of: depth.depthMap), confidence: values(of: confidence))
        intrinsics = Intrinsics(fx: matrix[0][0], fy: matrix[1][1], cx: matrix[2][0], cy: matrix[2][1], size: size)
        timestamp = frame.timestamp
        if case .normal = camera.trackingState {
            pose = Pose(arkitColumns: [columns.0, columns.1, columns.2, columns.3])
        } else {
            pose = nil
        }
    }

    public func save(with writer: CaptureWriter) throws {
        try writer.add(jpeg: Pictures.jpeg(photo), readings: readings, intrinsics: intrinsics, pose: pose, timestamp: timestamp)
    }
}

/// Tells of a session's breaks. ARKit calls it on the main queue, since the session is given no other.
private final class Observer: NSObject, ARSessionDelegate {
    var breaks = 0

    func sessionWasInterrupted(_ session: ARSession) { breaks += 1 }
    func session(_ session: ARSession, didFailWithError error: Error) { breaks += 1 }
}

@MainActor public final class Camera {
    public let session = ARSession()
    private let configuration = ARWorldTrackingConfiguration()
    private let observer = Observer()

    public init() { session.delegate = observer }

    public func start() throws {
        guard ARWorldTrackingConfiguration.supportsFrameSemantics(.sceneDepth) else { throw PromptMoGeError("this device has no LiDAR") }
        configuration.frameSemantics = .sceneDepth
        session.run(configuration)
    }

    public func frame() throws -> CameraFrame {
        guard let frame = session.currentFrame else { throw PromptMoGeError("there is no picture; is the camera allowed in Settings?") }
        return try CameraFrame(frame)
    }

    /// Runs `work` off the main thread. In the report, a running camera made inference almost three times slower.
    public func paused<T: Sendable>(_ work: @escaping @Sendable () throws -> T) async throws -> T {
        session.pause()
        observer.breaks += 1
        defer { try? start() }
        return try await Task.detached(priority: .userInitiated) { try work() }.value
    }

    /// Saves five posed frames a second until its task is cancelled.
    ///
    /// Throws if the session is interrupted, because later poses may then be in another world. What was saved is whole.
    public func record(with writer: CaptureWriter, progress: (Int) -> Void) async throws {
        let breaksBefore = observer.breaks
        var last = 0.0
        while (try? await Task.sleep(for: .milliseconds(200))) != nil {
            guard observer.breaks == breaksBefore else {
                throw PromptMoGeError("the camera was interrupted, so \(writer.folder.lastPathComponent) ends after \(writer.count) frames")
            }
            guard let frame = try? frame(), frame.pose != nil, frame.timestamp > last else { continue }
            last = frame.timestamp
            try await Task.detached { try frame.save(with: writer) }.value
            progress(writer.count)
        }
    }
}
#endif
