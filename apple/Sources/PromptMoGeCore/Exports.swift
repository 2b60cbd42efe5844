import Foundation

/// The exports in a folder, by name. One that is still being copied, and lacks a file, is not listed yet.
public func findExports(in folder: URL) -> [URL] {
    let children = (try? FileManager.default.contentsOfDirectory(at: folder, includingPropertiesForKeys: nil)) ?? []
    return children.filter(isWholeExport).sorted { $0.lastPathComponent < $1.lastPathComponent }
}

private func isWholeExport(_ folder: URL) -> Bool {
    guard let manifest = try? Manifest(folder: folder) else { return false }
    var files = manifest.stages.map(\.package) + [manifest.self_test.expected]
    if let gpu = manifest.gpu { files += [gpu.weights, gpu.kernels] }
    return files.allSatisfy { FileManager.default.fileExists(atPath: folder.appendingPathComponent($0).path) }
}

/// Where an export's compiled packages are kept. The name changes with the manifest, so that a new export that is
/// copied over an old one is compiled anew.
public func compiledFolder(of export: URL) throws -> URL {
    let manifest = try Data(contentsOf: export.appendingPathComponent("manifest.json"))
    let hash = manifest.reduce(0xcbf2_9ce4_8422_2325 as UInt64) { ($0 ^ UInt64($1)) &* 0x100_0000_01b3 }  // FNV-1a
    return export.appendingPathComponent("compiled-\(String(hash, radix: 16))")
}
