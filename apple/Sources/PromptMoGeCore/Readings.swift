import Foundation

/// With fewer, there is no fit to metres.
let minReadings = 32

/// A sensor's map, row by row: metres, with 0 for no reading, and confidence 0, 1 or 2.
public struct Readings: Sendable {
    public let size: Size
    public private(set) var depth: [Float], confidence: [UInt8]

    public init(size: Size, depth: [Float], confidence: [UInt8]) throws {
        guard depth.count == size.count, confidence.count == size.count else {
            throw PromptMoGeError("the depth and the confidence must both have \(size.width)×\(size.height) values")
        }
        self.size = size
        self.depth = depth.map { (1e-3...1e3).contains($0) ? $0 : 0 }
        self.confidence = confidence
        guard self.depth.lazy.filter({ $0 > 0 }).count >= minReadings else {
            throw PromptMoGeError("the sensor has under \(minReadings) readings")
        }
    }

    /// Each gap takes the nearest reading, at confidence 1. Of equally near ones it takes the leftmost, then the top one.
    public func filled() -> Readings {
        guard depth.contains(0) else { return self }
        let (height, width) = (size.height, size.width)
        var nearestRow = [Int?](repeating: nil, count: size.count)  // within each column
        for column in 0..<width {
            let rows = (0..<height).filter { depth[$0 * width + column] > 0 }
            var index = 0
            for row in 0..<height where !rows.isEmpty {
                while index + 1 < rows.count, rows[index + 1] - row < row - rows[index] { index += 1 }
                nearestRow[row * width + column] = rows[index]
            }
        }
        var result = self
        for cell in 0..<size.count where depth[cell] == 0 {
            let (row, column) = cell.quotientAndRemainder(dividingBy: width)
            var best = (distance: Int.max, column: 0, row: 0)
            for step in 0..<width {
                if step * step > best.distance { break }
                for other in [column - step, column + step] where (0..<width).contains(other) {
                    guard let found = nearestRow[row * width + other] else { continue }
                    let candidate = (step * step + (found - row) * (found - row), other, found)
                    if candidate < best { best = candidate }
                }
            }
            (result.depth[cell], result.confidence[cell]) = (depth[best.row * width + best.column], 1)
        }
        return result
    }

    /// The report's four channels: log depth less its median, validity, confidence and uncertainty.
    public func prompt() -> [Float] {
        let cells = (0..<size.count).filter { depth[$0] > 0 }, confident = cells.filter { confidence[$0] >= 2 }
        let reference = (confident.isEmpty ? cells : confident).map { depth[$0] }.sorted()
        let median = log(reference[(reference.count - 1) / 2]), count = size.count
        var channels = [Float](repeating: 0, count: 3 * count) + [Float](repeating: 1, count: count)
        for cell in cells {
            let weight = min(Float(confidence[cell]) / 2, 1), far = min(max((depth[cell] - 3) / 2, 0), 1)
            channels[cell] = min(max(log(depth[cell]) - median, -4), 4)
            channels[count + cell] = 1
            channels[2 * count + cell] = weight
            channels[3 * count + cell] = 1 - weight * (1 - far)
        }
        return channels
    }
}

/// PyTorch's nearest-neighbour resizing of each channel, whose ratios are in float32.
public func resizedNearest(_ channels: [Float], from old: Size, to new: Size) -> [Float] {
    func sources(_ before: Int, _ after: Int) -> [Int] {
        (0..<after).map { min(Int(Float($0) * (Float(before) / Float(after))), before - 1) }
    }
    let rows = sources(old.height, new.height), columns = sources(old.width, new.width)
    var result: [Float] = []
    result.reserveCapacity(channels.count / old.count * new.count)
    for start in stride(from: 0, to: channels.count, by: old.count) {
        for row in rows {
            for column in columns { result.append(channels[start + row * old.width + column]) }
        }
    }
    return result
}
