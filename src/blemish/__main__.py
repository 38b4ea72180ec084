from blemish.cli.app import main

main()
