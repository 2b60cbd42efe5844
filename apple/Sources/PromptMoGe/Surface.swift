#if canImport(CoreML)
import Accelerate
import CoreML
import CoreVideo
import PromptMoGeCore

/// A pixel buffer on an IOSurface, which the CPU, the GPU and the Neural Engine can all read with no copy.
func makeSurface(width: Int, height: Int, format: OSType) throws -> CVPixelBuffer {
    var buffer: CVPixelBuffer?
    let attributes = [kCVPixelBufferIOSurfacePropertiesKey as String: [String: Any]()] as CFDictionary
    guard CVPixelBufferCreate(kCFAllocatorDefault, width, height, format, attributes, &buffer) == kCVReturnSuccess, let buffer else {
        throw PromptMoGeError("could not make a \(width)×\(height) buffer")
    }
    return buffer
}

/// Rows may be padded, so they are reached through the image's `rowBytes`.
func withPixels<T>(of buffer: CVPixelBuffer, _ flags: CVPixelBufferLockFlags, _ work: (inout vImage_Buffer) -> T) -> T {
    CVPixelBufferLockBaseAddress(buffer, flags)
    defer { CVPixelBufferUnlockBaseAddress(buffer, flags) }
    var image = vImage_Buffer(
        data: CVPixelBufferGetBaseAddress(buffer), height: vImagePixelCount(CVPixelBufferGetHeight(buffer)),
        width: vImagePixelCount(CVPixelBufferGetWidth(buffer)), rowBytes: CVPixelBufferGetBytesPerRow(buffer))
    return work(&image)
}

/// A one-channel buffer's values, row by row.
func values<Element>(of buffer: CVPixelBuffer) -> [Element] {
    withPixels(of: buffer, .readOnly) { pixels in
        let image = pixels
        return (0..<Int(image.height)).flatMap { row in
            UnsafeBufferPointer(start: (image.data + row * image.rowBytes).assumingMemoryBound(to: Element.self), count: Int(image.width))
        }
    }
}

/// A float16 tensor that passes between stages.
struct Tensor {
    let array: MLMultiArray
    private let surface: CVPixelBuffer, width: Int, height: Int

    init(shape: [Int]) throws {
        (width, height) = (shape.last ?? 1, shape.dropLast().reduce(1, *))
        surface = try makeSurface(width: width, height: height, format: kCVPixelFormatType_OneComponent16Half)
        array = MLMultiArray(pixelBuffer: surface, shape: shape.map { NSNumber(value: $0) })
    }

    private func floats(at address: UnsafeRawPointer?) -> vImage_Buffer {
        vImage_Buffer(data: UnsafeMutableRawPointer(mutating: address), height: vImagePixelCount(height), width: vImagePixelCount(width), rowBytes: 4 * width)
    }

    func write(_ values: [Float]) throws {
        guard values.count == width * height else { throw PromptMoGeError("a tensor was given \(values.count) values for \(width * height) places") }
        values.withUnsafeBytes { bytes in
            var source = floats(at: bytes.baseAddress)
            _ = withPixels(of: surface, []) { vImageConvert_PlanarFtoPlanar16F(&source, &$0, vImage_Flags(kvImageNoFlags)) }
        }
    }

    /// Touching an array's data can leave its surface locked, which a backing must not be, so a short-lived array takes the copy.
    func take(_ result: MLMultiArray) {
        guard result !== array else { return }
        autoreleasepool { result.transfer(to: MLMultiArray(pixelBuffer: surface, shape: array.shape)) }
    }

    func read() -> [Float] {
        var values = [Float](repeating: 0, count: width * height)
        values.withUnsafeMutableBytes { bytes in
            var target = floats(at: bytes.baseAddress)
            _ = withPixels(of: surface, .readOnly) { vImageConvert_Planar16FtoPlanarF(&$0, &target, vImage_Flags(kvImageNoFlags)) }
        }
        return values
    }
}
#endif
