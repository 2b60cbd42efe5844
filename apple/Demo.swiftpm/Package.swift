// swift-tools-version: 5.9
import AppleProductTypes
import PackageDescription

let package = Package(
    name: "Demo",
    platforms: [.iOS("18.0")],
    products: [
        .iOSApplication(
            name: "PromptMoGe Demo",
            targets: ["App"],
            displayVersion: "1.0",
            bundleVersion: "1",
            accentColor: .presetColor(.blue),
            supportedDeviceFamilies: [.pad, .phone],
            supportedInterfaceOrientations: [.landscapeRight],  // the sensor's own layout, so the models see upright photos
            capabilities: [.camera(purposeString: "The camera and its LiDAR measure what you point them at.")],
            additionalInfoPlistContentFilePath: "Info.plist"
        )
    ],
    dependencies: [.package(name: "PromptMoGe", path: "../..")],
    targets: [
        .executableTarget(
            name: "App", dependencies: [.product(name: "PromptMoGe", package: "PromptMoGe")], path: "Sources",
            swiftSettings: [.unsafeFlags(["-O"])])  // as in Release, though Xcode's default scheme is Debug
    ]
)
