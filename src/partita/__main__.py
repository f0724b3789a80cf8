from partita.cli import main

raise SystemExit(main())
