import Foundation

/// Which processors Core ML may use. It may always fall back to the CPU.
public enum ComputeUnits: String, CaseIterable, Sendable {
    /// Each stage on the processor that the export names.
    case planned
    case neuralEngine = "neural-engine"
    case gpu, cpu, all

    public func resolved(for stage: Manifest.Stage) -> ComputeUnits {
        guard self == .planned else { return self }
        return stage.processor == .gpu ? .gpu : .neuralEngine
    }
}

/// Where Core ML plans to run an export's operations, by group of stages.
public struct Placement: Sendable, CustomStringConvertible {
    public enum Processor: String, CaseIterable, Sendable {
        case neuralEngine = "Neural Engine"
        case gpu = "GPU"
        case cpu = "CPU"
    }

    public private(set) var groups: [String] = []
    public private(set) var operations: [String: [Processor: Int]] = [:]

    public init() {}

    public mutating func count(_ processor: Processor, in group: String) {
        if operations[group] == nil { groups.append(group) }
        operations[group, default: [:]][processor, default: 0] += 1
    }

    /// A line for each group, such as "ViT: 120 on the Neural Engine, 96 on the GPU".
    public var description: String {
        groups.map { group in
            let counts = Processor.allCases.compactMap { processor in
                operations[group]?[processor].map { "\($0) on the \(processor.rawValue)" }
            }
            return "\(group): " + counts.joined(separator: ", ")
        }.joined(separator: "\n")
    }
}
