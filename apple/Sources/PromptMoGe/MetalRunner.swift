#if canImport(CoreML)
import Foundation
import Metal
import PromptMoGeCore

/// Runs the manifest's dispatches with the Metal source that the export carries.
final class MetalRunner {
    private let queue: MTLCommandQueue
    private var kernels: [String: MTLComputePipelineState] = [:], buffers: [String: MTLBuffer] = [:]

    init(folder: URL, gpu: Manifest.GPU) throws {
        guard let device = MTLCreateSystemDefaultDevice(), let queue = device.makeCommandQueue() else {
            throw PromptMoGeError("this device has no Metal GPU")
        }
        self.queue = queue
        let sources = folder.appendingPathComponent(gpu.kernels)
        for name in Set((gpu.begin + gpu.refine + gpu.finish).map(\.kernel)) {
            if device.supportsFamily(.apple7), let faster = gpu.with_matrices?[name] {  // A14, M1 and later
                kernels[name] = try Self.compile(faster, in: sources, for: device)
            } else {
                kernels[name] = try Self.compile(name, in: sources, for: device)
            }
        }
        let weights = try Data(contentsOf: folder.appendingPathComponent(gpu.weights), options: .mappedIfSafe)
        for (name, entry) in gpu.buffers {
            guard let buffer = device.makeBuffer(length: entry.bytes, options: .storageModeShared) else {  // zero-filled
                throw PromptMoGeError("there is too little memory for the refiner")
            }
            if let offset = entry.offset {
                guard offset + entry.bytes <= weights.count else { throw PromptMoGeError("\(gpu.weights) is cut short") }
                weights.copyBytes(to: buffer.contents().assumingMemoryBound(to: UInt8.self), from: offset..<offset + entry.bytes)
            }
            buffers[name] = buffer
        }
    }

    private static func compile(_ name: String, in folder: URL, for device: MTLDevice) throws -> MTLComputePipelineState {
        let options = MTLCompileOptions()
        options.mathMode = .safe  // voxel bins and int8 levels must round as PyTorch's do
        options.mathFloatingPointFunctions = .precise
        let source = try String(contentsOf: folder.appendingPathComponent("\(name).metal"), encoding: .utf8)
        guard let function = try device.makeLibrary(source: source, options: options).makeFunction(name: name) else {
            throw PromptMoGeError("\(name).metal lacks its kernel")
        }
        let kernel = try device.makeComputePipelineState(function: function)
        guard kernel.maxTotalThreadsPerThreadgroup >= Manifest.Dispatch.threadsPerGroup else {
            throw PromptMoGeError("this GPU cannot run \(name) in groups of \(Manifest.Dispatch.threadsPerGroup) threads")
        }
        return kernel
    }

    func floats(_ name: String, count: Int) throws -> UnsafeMutableBufferPointer<Float> {
        guard let buffer = buffers[name], 4 * count <= buffer.length else { throw PromptMoGeError("there is no buffer \(name) of that size") }
        return UnsafeMutableBufferPointer(start: buffer.contents().assumingMemoryBound(to: Float.self), count: count)
    }

    /// An encoder is serial by default, so each dispatch sees what the one before wrote.
    func run(_ dispatches: [Manifest.Dispatch]) throws {
        guard let commands = queue.makeCommandBuffer(), let encoder = commands.makeComputeCommandEncoder() else {
            throw PromptMoGeError("the GPU took no commands")
        }
        let threads = MTLSize(width: Manifest.Dispatch.threadsPerGroup, height: 1, depth: 1)
        for dispatch in dispatches {
            encoder.setComputePipelineState(kernels[dispatch.kernel]!)
            encoder.setBytes(dispatch.numbers, length: 4 * dispatch.numbers.count, index: 0)
            for (index, name) in dispatch.buffers.enumerated() { encoder.setBuffer(buffers[name], offset: 0, index: index + 1) }
            encoder.dispatchThreadgroups(MTLSize(width: dispatch.groups[0], height: dispatch.groups[1], depth: 1), threadsPerThreadgroup: threads)
        }
        encoder.endEncoding()
        commands.commit()
        commands.waitUntilCompleted()
        if let error = commands.error { throw error }
    }
}
#endif
