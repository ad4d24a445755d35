from earedge.cli.main import main

main()
