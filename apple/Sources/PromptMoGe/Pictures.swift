#if canImport(CoreML)
import CoreImage
import CoreImage.CIFilterBuiltins
import PromptMoGeCore

/// Photos as the models were trained on them: sRGB bytes, resized as bytes and not in linear light.
public enum Pictures {
    private static let sRGB = CGColorSpace(name: CGColorSpace.sRGB)!
    private static let context = CIContext(options: [.workingColorSpace: sRGB])

    static func image(rgb: [UInt8], size: Size) -> CIImage {
        var rgba = [UInt8](repeating: 255, count: 4 * size.count)
        for index in rgb.indices { rgba[index + index / 3] = rgb[index] }
        let extent = CGSize(width: size.width, height: size.height)
        return CIImage(bitmapData: Data(rgba), bytesPerRow: 4 * size.width, size: extent, format: .RGBA8, colorSpace: sRGB)
    }

    private static func bounds(_ size: Size) -> CGRect { CGRect(x: 0, y: 0, width: size.width, height: size.height) }

    private static func resized(_ image: CIImage, to size: Size) -> CIImage {
        guard image.extent != bounds(size) else { return image }
        let filter = CIFilter.lanczosScaleTransform(), scale = CGFloat(size.height) / image.extent.height
        filter.inputImage = image.clampedToExtent()
        filter.scale = Float(scale)
        filter.aspectRatio = Float(CGFloat(size.width) / image.extent.width / scale)
        return filter.outputImage ?? image
    }

    static func draw(_ image: CIImage, into buffer: CVPixelBuffer, size: Size) {
        context.render(resized(image, to: size), to: buffer, bounds: bounds(size), colorSpace: sRGB)
    }

    /// Four bytes a pixel, row by row from the top.
    public static func rgba(_ image: CIImage, size: Size) -> [UInt8] {
        var bytes = [UInt8](repeating: 0, count: 4 * size.count)
        context.render(resized(image, to: size), toBitmap: &bytes, rowBytes: 4 * size.width, bounds: bounds(size), format: .RGBA8, colorSpace: sRGB)
        return bytes
    }

    static func jpeg(_ image: CIImage) throws -> Data {
        guard let data = context.jpegRepresentation(of: image, colorSpace: sRGB) else { throw PromptMoGeError("could not encode the photo") }
        return data
    }
}
#endif
