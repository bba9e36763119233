from gpumend.cli.main import main

main()
