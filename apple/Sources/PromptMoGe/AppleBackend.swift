@_exported import PromptMoGeCore

#if os(iOS)
import CoreImage
import CoreML

public typealias DepthModel = Pipeline<AppleBackend>

extension Pipeline where Engine == AppleBackend {
    /// Opens an export. The first time, it compiles the packages into the folder, which must be writable.
    public static func load(_ folder: URL) async throws -> DepthModel {
        let manifest = try Manifest(folder: folder)
        return try await DepthModel(folder: folder, manifest: manifest, backend: AppleBackend(folder: folder, manifest: manifest))
    }
}

/// Core ML and Metal. Nothing here changes after loading but the buffers' contents, so stages may overlap.
public final class AppleBackend: Backend {
    private let models: [String: MLModel], tensors: [String: Tensor], photo: CVPixelBuffer, size: Size, metal: MetalRunner?

    init(folder: URL, manifest: Manifest) async throws {
        var models: [String: MLModel] = [:]
        for stage in manifest.stages {
            let compiled = folder.appendingPathComponent("\(stage.name).mlmodelc"), configuration = MLModelConfiguration()
            if !FileManager.default.fileExists(atPath: compiled.path) {
                let temporary = try await MLModel.compileModel(at: folder.appendingPathComponent(stage.package))
                try FileManager.default.moveItem(at: temporary, to: compiled)
            }
            configuration.computeUnits = stage.processor == .gpu ? .cpuAndGPU : .cpuAndNeuralEngine
            models[stage.name] = try await MLModel.load(contentsOf: compiled, configuration: configuration)
        }
        self.models = models
        size = manifest.photo
        tensors = try manifest.tensors.mapValues(Tensor.init)
        photo = try makeSurface(width: manifest.photo.width, height: manifest.photo.height, format: kCVPixelFormatType_32BGRA)
        metal = try manifest.gpu.map { try MetalRunner(folder: folder, gpu: $0) }
    }

    private func tensor(_ name: String) throws -> Tensor {
        guard let tensor = tensors[name] else { throw PromptMoGeError("the manifest has no tensor \(name)") }
        return tensor
    }

    private func gpu() throws -> MetalRunner {
        guard let metal else { throw PromptMoGeError("this export has no GPU programs") }
        return metal
    }

    public func photo(rgb: [UInt8], size: Size) -> CIImage { Pictures.image(rgb: rgb, size: size) }
    public func write(photo image: CIImage) { Pictures.draw(image, into: photo, size: size) }
    public func write(tensor name: String, _ values: [Float]) throws { try tensor(name).write(values) }
    public func read(tensor name: String) throws -> [Float] { try tensor(name).read() }
    public func write(buffer name: String, _ values: [Float]) throws { _ = try gpu().floats(name, count: values.count).update(from: values) }
    public func read(buffer name: String, count: Int) throws -> [Float] { Array(try gpu().floats(name, count: count)) }
    public func run(_ dispatches: [Manifest.Dispatch]) throws { try gpu().run(dispatches) }

    public func predict(_ stage: Manifest.Stage) throws {
        var inputs: [String: Any] = [:]
        for name in stage.inputs {
            inputs[name] = try name == "image" ? MLFeatureValue(pixelBuffer: photo) : MLFeatureValue(multiArray: tensor(name).array)
        }
        let options = MLPredictionOptions()
        for name in stage.outputs { options.outputBackings[name] = try tensor(name).array }
        let outputs = try models[stage.name]!.prediction(from: MLDictionaryFeatureProvider(dictionary: inputs), options: options)
        for name in stage.outputs {  // Core ML is free to ignore a backing
            if let result = outputs.featureValue(for: name)?.multiArrayValue { try tensor(name).take(result) }
        }
    }
}
#endif
