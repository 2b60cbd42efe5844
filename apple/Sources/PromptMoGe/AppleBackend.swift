@_exported import PromptMoGeCore

#if canImport(CoreML)
import CoreImage
import CoreML

public typealias DepthModel = Pipeline<AppleBackend>

extension Pipeline where Engine == AppleBackend {
    /// Opens an export. The first time, it compiles the packages into the folder, which must be writable.
    public static func load(_ folder: URL, computeUnits: ComputeUnits = .planned) async throws -> DepthModel {
        let manifest = try Manifest(folder: folder)
        let backend = try await AppleBackend(folder: folder, manifest: manifest, computeUnits: computeUnits)
        return DepthModel(folder: folder, manifest: manifest, backend: backend)
    }
}

private func configuration(for stage: Manifest.Stage, _ units: ComputeUnits) -> MLModelConfiguration {
    let configuration = MLModelConfiguration()
    switch units.resolved(for: stage) {
    case .neuralEngine: configuration.computeUnits = .cpuAndNeuralEngine
    case .gpu: configuration.computeUnits = .cpuAndGPU
    case .cpu: configuration.computeUnits = .cpuOnly
    case .all, .planned: configuration.computeUnits = .all
    }
    return configuration
}

/// The stage's compiled model, which is made on first use.
private func compiled(_ stage: Manifest.Stage, of export: URL) async throws -> URL {
    let folder = try compiledFolder(of: export)
    let model = folder.appendingPathComponent("\(stage.name).mlmodelc")
    if !FileManager.default.fileExists(atPath: model.path) {
        let temporary = try await MLModel.compileModel(at: export.appendingPathComponent(stage.package))
        try FileManager.default.createDirectory(at: folder, withIntermediateDirectories: true)
        try FileManager.default.moveItem(at: temporary, to: model)
    }
    return model
}

/// Core ML and Metal. Nothing here changes after loading but the buffers' contents, whose use the pipeline orders.
public final class AppleBackend: Backend, @unchecked Sendable {
    private let folder: URL, stages: [Manifest.Stage], computeUnits: ComputeUnits
    private let models: [String: MLModel], tensors: [String: Tensor], photo: CVPixelBuffer, size: Size, metal: MetalRunner?

    init(folder: URL, manifest: Manifest, computeUnits: ComputeUnits) async throws {
        var models: [String: MLModel] = [:]
        for stage in manifest.stages {
            let model = try await compiled(stage, of: folder)
            models[stage.name] = try await MLModel.load(contentsOf: model, configuration: configuration(for: stage, computeUnits))
        }
        self.folder = folder
        self.computeUnits = computeUnits
        stages = manifest.stages
        self.models = models
        size = manifest.photo
        tensors = try manifest.tensors.mapValues(Tensor.init)
        photo = try makeSurface(width: manifest.photo.width, height: manifest.photo.height, format: kCVPixelFormatType_32BGRA)
        metal = try manifest.gpu.map { try MetalRunner(folder: folder, gpu: $0) }
    }

    /// Asks Core ML where it runs each operation. The compute units only allow a processor, and never require it.
    public func placement() async throws -> Placement {
        var placement = Placement()
        for stage in stages {
            let model = try await compiled(stage, of: folder)
            let plan = try await MLComputePlan.load(contentsOf: model, configuration: configuration(for: stage, computeUnits))
            guard case let .program(program) = plan.modelStructure, let main = program.functions["main"] else { continue }
            for operation in main.block.operations {
                guard let device = plan.deviceUsage(for: operation)?.preferred else { continue }  // a constant has none
                switch device {
                case .neuralEngine: placement.count(.neuralEngine, in: stage.group)
                case .gpu: placement.count(.gpu, in: stage.group)
                default: placement.count(.cpu, in: stage.group)
                }
            }
        }
        return placement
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
