// swift-tools-version: 5.9
// At the root, so that an app can depend on this repository by its URL.
import Foundation
import PackageDescription

// Xcode runs an app in Debug by default, where the loops over pixels are many times slower. So a local copy, as the
// demo uses, is always optimised. One that was fetched by its URL may set no such flag, and follows the app's scheme.
let isFetched = Context.packageDirectory.contains("/checkouts/")
let optimised: [SwiftSetting] = isFetched ? [] : [.unsafeFlags(["-O"])]

let package = Package(
    name: "PromptMoGe",
    platforms: [.iOS("18.0"), .macOS("15.0")],
    products: [
        .library(name: "PromptMoGe", targets: ["PromptMoGe"]),
        .executable(name: "self-test", targets: ["SelfTest"]),
    ],
    targets: [
        .target(name: "PromptMoGeCore", path: "apple/Sources/PromptMoGeCore", swiftSettings: optimised),
        .target(name: "PromptMoGe", dependencies: ["PromptMoGeCore"], path: "apple/Sources/PromptMoGe", swiftSettings: optimised),
        .executableTarget(
            name: "SelfTest", dependencies: ["PromptMoGe"], path: "apple/Sources/SelfTest",
            // Without Core Graphics, macOS gives a command-line tool no Metal device.
            linkerSettings: [.linkedFramework("CoreGraphics", .when(platforms: [.macOS]))]),
        .testTarget(name: "CoreTests", dependencies: ["PromptMoGeCore"], path: "apple/Tests"),
    ]
)
