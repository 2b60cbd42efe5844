import PromptMoGe
import SceneKit
import SwiftUI

/// The point cloud. Drag to turn it, and tap two points to measure.
struct CloudView: UIViewRepresentable {
    let shot: Shot, tapped: ([Int]) -> Void

    func makeCoordinator() -> Coordinator { Coordinator(shot: shot, tapped: tapped) }

    func makeUIView(context: Context) -> SCNView {
        let view = SCNView(frame: .zero), scene = SCNScene(), eye = SCNNode()
        eye.camera = SCNCamera()
        eye.camera?.zNear = 0.05
        scene.rootNode.addChildNode(eye)
        scene.rootNode.addChildNode(context.coordinator.cloud)
        view.scene = scene
        view.pointOfView = eye
        view.backgroundColor = .black
        view.allowsCameraControl = true
        view.addGestureRecognizer(UITapGestureRecognizer(target: context.coordinator, action: #selector(Coordinator.tap)))
        return view
    }

    func updateUIView(_ view: SCNView, context: Context) {}

    @MainActor final class Coordinator: NSObject {
        let cloud: SCNNode
        private let shot: Shot, tapped: ([Int]) -> Void
        private var ends: [Int] = []

        init(shot: Shot, tapped: @escaping ([Int]) -> Void) {
            func source(_ vectors: [SIMD3<Float>], _ semantic: SCNGeometrySource.Semantic) -> SCNGeometrySource {
                SCNGeometrySource(
                    data: vectors.withUnsafeBytes { Data($0) }, semantic: semantic, vectorCount: vectors.count, usesFloatComponents: true,
                    componentsPerVector: 3, bytesPerComponent: 4, dataOffset: 0, dataStride: MemoryLayout<SIMD3<Float>>.stride)
            }
            let element = SCNGeometryElement(indices: Array(0..<UInt32(shot.colours.count)), primitiveType: .point)
            element.pointSize = 4
            element.minimumPointScreenSpaceRadius = 2
            element.maximumPointScreenSpaceRadius = 4
            let geometry = SCNGeometry(sources: [source(shot.cloud.points, .vertex), source(shot.colours, .color)], elements: [element])
            geometry.firstMaterial?.lightingModel = .constant
            cloud = SCNNode(geometry: geometry)
            cloud.eulerAngles.x = .pi  // SceneKit's y is up and its z backward
            self.shot = shot
            self.tapped = tapped
        }

        @objc func tap(_ gesture: UITapGestureRecognizer) {
            guard let view = gesture.view as? SCNView else { return }
            let place = gesture.location(in: view)
            let ray = ([0, 1] as [Float]).map { depth -> SIMD3<Float> in
                let point = cloud.convertPosition(view.unprojectPoint(SCNVector3(Float(place.x), Float(place.y), depth)), from: nil)
                return SIMD3(point.x, point.y, point.z)
            }
            let points = shot.cloud
            Task {  // the search visits millions of points, which would freeze the view
                let search = Task.detached(priority: .userInitiated) { points.pick(origin: ray[0], direction: ray[1] - ray[0]) }
                if let hit = await search.value { select(hit) }
            }
        }

        private func select(_ hit: Int) {
            ends = ends.count == 1 ? ends + [hit] : [hit]
            cloud.childNodes.forEach { $0.removeFromParentNode() }
            for end in ends {
                let mark = SCNNode(geometry: SCNSphere(radius: CGFloat(0.006 * shot.cloud.points[end].z)))
                mark.geometry?.firstMaterial?.emission.contents = UIColor.magenta
                mark.simdPosition = shot.cloud.points[end]
                cloud.addChildNode(mark)
            }
            tapped(ends)
        }
    }
}
