import Foundation

/// A pinhole camera, in the pixels of a picture of `size`. Axes are x right, y down, z forward.
public struct Intrinsics: Sendable {
    public let fx: Float, fy: Float, cx: Float, cy: Float
    public let size: Size

    public init(fx: Float, fy: Float, cx: Float, cy: Float, size: Size) {
        (self.fx, self.fy, self.cx, self.cy, self.size) = (fx, fy, cx, cy, size)
    }

    public func rescaled(to new: Size) -> Intrinsics {
        let x = Float(new.width) / Float(size.width), y = Float(new.height) / Float(size.height)
        return Intrinsics(fx: fx * x, fy: fy * y, cx: cx * x, cy: cy * y, size: new)
    }
}

/// Camera to world, with OpenCV's camera axes.
public struct Pose: Sendable {
    public let rows: [[Float]]

    /// From the four columns of an ARKit camera's transform, whose y is up and z backward.
    public init(arkitColumns columns: [SIMD4<Float>]) {
        rows = (0..<4).map { row in zip(columns, [1, -1, -1, 1] as [Float]).map { $0[row] * $1 } }
    }
}

/// A depth map's points, without the flying pixels that hang between near and far surfaces.
public struct PointCloud: Sendable {
    public private(set) var points: [SIMD3<Float>] = []
    /// Where in the map each point came from.
    public private(set) var pixels: [Int] = []
    /// Between neighbours on one surface, as in Python's `on_surface`: depth over width, and the step in log depth.
    private static let maxSlope: Float = 8, maxStep: Float = 0.03
    /// Points that are within this factor of the nearest one count as the same surface.
    private static let sameSurface: Float = 1.03

    public init(depth: [Float], size: Size, intrinsics: Intrinsics) {
        let camera = intrinsics.rescaled(to: size), width = size.width
        let across = exp(min(Self.maxSlope / camera.fx, Self.maxStep))
        let down = exp(min(Self.maxSlope / camera.fy, Self.maxStep))
        for (pixel, z) in depth.enumerated() where z > 0 && z.isFinite {
            let (row, column) = pixel.quotientAndRemainder(dividingBy: width)
            func steep(_ inside: Bool, _ step: Int, _ limit: Float) -> Bool {
                inside && depth[pixel + step] > 0 && max(z / depth[pixel + step], depth[pixel + step] / z) > limit
            }
            if steep(column > 0, -1, across) || steep(column + 1 < width, 1, across) { continue }
            if steep(row > 0, -width, down) || steep(row + 1 < size.height, width, down) { continue }
            let x = (Float(column) + 0.5 - camera.cx) / camera.fx, y = (Float(row) + 0.5 - camera.cy) / camera.fy
            points.append(SIMD3(x, y, 1) * z)
            pixels.append(pixel)
        }
    }

    /// The point that a tap's ray meets: of those within `tolerance` radians, the one on the nearest surface closest to it.
    public func pick(origin: SIMD3<Float>, direction: SIMD3<Float>, tolerance: Float = 0.004) -> Int? {
        let unit = direction / length(of: direction)
        var near: [(index: Int, along: Float, aside: Float)] = []
        for (index, point) in points.enumerated() {
            let along = ((point - origin) * unit).sum(), aside = length(of: point - origin - along * unit)
            if along > 0, aside < tolerance * along { near.append((index, along, aside)) }
        }
        guard let front = near.map(\.along).min() else { return nil }
        return near.filter { $0.along < Self.sameSurface * front }.min { $0.aside < $1.aside }?.index
    }
}

public func length(of vector: SIMD3<Float>) -> Float { (vector * vector).sum().squareRoot() }
