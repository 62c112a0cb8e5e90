from waferscreen.cli.main import main

main()
