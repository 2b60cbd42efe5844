import ARKit
import PromptMoGe
import SwiftUI
import UIKit

@main struct DemoApp: App {
    var body: some SwiftUI.Scene { WindowGroup { StudioView() } }
}

struct StudioView: View {
    @State private var studio = Studio()
    @Environment(\.scenePhase) private var phase

    var body: some View {
        HStack(spacing: 0) {
            if let shot = studio.shot {
                CloudView(shot: shot) { studio.measure($0) }
            } else {
                CameraView(session: studio.camera.session)
            }
            List {
                Text(verbatim: studio.status).font(.footnote.monospacedDigit())
                if studio.shot == nil { controls } else { Button("Back to the camera") { studio.shot = nil } }
            }
            .frame(width: 270)
            .disabled(studio.busy)
        }
        .onChange(of: phase, initial: true) { if phase == .active { studio.start() } }
        .onChange(of: studio.needsScreenAwake) { UIApplication.shared.isIdleTimerDisabled = studio.needsScreenAwake }
        .onChange(of: studio.computeUnits) { if let model = studio.model { studio.load(model.folder) } }
        .task { await studio.watchExports() }
    }

    @ViewBuilder private var controls: some View {
        Button(studio.recording == nil ? "Record a scan" : "Stop recording") { studio.toggleRecording() }
        if studio.recording == nil {
            Button("Save one frame") { studio.saveFrame() }
            if let model = studio.model {
                Button("Measure") { studio.shoot(with: model) }
                if model.manifest.gpu != nil { Stepper("Refinement: \(studio.refineSteps)", value: $studio.refineSteps, in: 0...3) }
                Button("Run the self-test") { studio.selfTest(model) }
                Button("Show where it runs") { studio.showPlacement(of: model) }
            }
            Section("Models") {
                Picker("Compute units", selection: $studio.computeUnits) {
                    ForEach(ComputeUnits.allCases, id: \.self) { Text(verbatim: $0.rawValue) }
                }
                ForEach(studio.exports, id: \.self) { export in Button(export.lastPathComponent) { studio.load(export) } }
            }
        }
    }
}

struct CameraView: UIViewRepresentable {
    let session: ARSession

    func makeUIView(context: Context) -> ARSCNView {
        let view = ARSCNView(frame: .zero)
        view.session = session
        return view
    }

    func updateUIView(_ view: ARSCNView, context: Context) {}
}
