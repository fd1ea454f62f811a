from avidity.cli.app import main

main()
