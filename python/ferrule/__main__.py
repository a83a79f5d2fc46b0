from ferrule._command import main

raise SystemExit(main())
