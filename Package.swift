// swift-tools-version: 5.9
// At the root, so that an app can depend on this repository by its URL.
import PackageDescription

let package = Package(
    name: "PromptMoGe",
    platforms: [.iOS("18.0"), .macOS("15.0")],
    products: [.library(name: "PromptMoGe", targets: ["PromptMoGe"])],
    targets: [
        .target(name: "PromptMoGeCore", path: "apple/Sources/PromptMoGeCore"),
        .target(name: "PromptMoGe", dependencies: ["PromptMoGeCore"], path: "apple/Sources/PromptMoGe"),
        .testTarget(name: "CoreTests", dependencies: ["PromptMoGeCore"], path: "apple/Tests"),
    ]
)
