from brittle.cli import main

main()
