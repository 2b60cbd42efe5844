from promptmoge.cli.main import main

main()
