# THIS WORKFLOW HAS NEVER RUN: the project has had no Mac. It is started by hand until it has passed once.
name: Apple (never run)

on: workflow_dispatch

permissions:
  contents: read

jobs:
  build:
    runs-on: macos-15
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - name: Compile each Metal file
        run: |
          for file in src/promptmoge/device/metal/*.metal; do
            xcrun --sdk iphoneos metal -c "$file" -o "$RUNNER_TEMP/kernel.air"
          done
      - name: Build the package for macOS, in Swift 6's mode
        if: ${{ !cancelled() }}
        run: swift build -Xswiftc -swift-version -Xswiftc 6
      - name: Build the app
        if: ${{ !cancelled() }}
        working-directory: apple/Demo.swiftpm
        run: >-
          xcodebuild build -scheme "PromptMoGe Demo" -configuration Release -destination generic/platform=iOS
          CODE_SIGNING_ALLOWED=NO

  self-test:
    runs-on: macos-15
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install torch==2.13.0 ".[device]"
      - run: promptmoge convert --format coreml --out "$RUNNER_TEMP/s"
      # A hosted runner is a virtual machine, so its placement and times say little about a phone.
      - run: swift run -c release self-test "$RUNNER_TEMP/s" all
