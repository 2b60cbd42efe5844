// Runs an export's self-test on a Mac: swift run -c release self-test EXPORT [planned|neural-engine|gpu|cpu|all]
import Foundation
import PromptMoGe

func fail(_ message: String) -> Never {
    FileHandle.standardError.write(Data("error: \(message)\n".utf8))
    exit(1)
}

let arguments = Array(CommandLine.arguments.dropFirst())
guard (1...2).contains(arguments.count), let units = ComputeUnits(rawValue: arguments.dropFirst().first ?? "planned") else {
    fail("usage: self-test EXPORT [\(ComputeUnits.allCases.map(\.rawValue).joined(separator: "|"))]")
}

#if canImport(CoreML)
do {
    let model = try await DepthModel.load(URL(fileURLWithPath: arguments[0]), computeUnits: units)
    _ = try model.selfTest()  // the first run prepares the processors, so its times say little
    let test = try model.selfTest()
    print(test.result.timings)
    print(try await model.backend.placement())
    if let failure = test.failure { fail(failure) }
    print(String(format: "Passed: %.3f %% from PyTorch (median)", 100 * test.medianDifference))
} catch {
    fail(error.localizedDescription)
}
#else
fail("running on \(units.rawValue) compute units needs Core ML, and so a Mac")
#endif
