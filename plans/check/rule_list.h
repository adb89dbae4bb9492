/* Each rule: its constant, its name, what it finds, and why that matters. The includer defines
 * RULE. */
RULE(UNREADABLE, "unreadable", "a file cannot be read",
     "The plan is missing, is not a file, or is larger than 16 MiB.")
RULE(SYNTAX, "syntax", "the file is not YAML that OpenFL loads",
     "OpenFL reads plans with PyYAML's safe_load. That refuses tabs outside "
     "quotes and comments, Python tags and a second document. fx also refuses "
     "nesting over 100 deep, and aliases that expand past a million nodes or "
     "16 MiB.")
RULE(ENCODING, "encoding", "OpenFL cannot read the file's encoding",
     "OpenFL fails on UTF-16 and UTF-32, and in "
     "data.yaml it takes a byte order mark for part of the first line.")
RULE(DUPLICATE_KEY, "duplicate-key", "a key or a name is given twice",
     "The later one silently replaces the earlier one.")
RULE(BAD_SILENCER, "bad-silencer", "a comment that should silence a rule is misspelt",
     "Write '# fx: ignore[RULE, RULE]', or '# fx: ignore' for every rule. "
     "A misspelt comment or name silences nothing.")
RULE(ABSENT_FILE, "absent-file", "a file is not there to check",
     "Only a note: CI often has just plan.yaml. A federation needs cols.yaml and the init file "
     "at the aggregator, and data.yaml at each site.")
RULE(DEFAULTS, "defaults-file", "a defaults file is not what OpenFL will load",
     "OpenFL looks for defaults in its installed package, never in the "
     "workspace, and takes a file that it does not find for an empty one.")
RULE(UNKNOWN_SECTION, "unknown-section", "a section is misnamed",
     "OpenFL ignores sections that it does not know, so a misspelt compression_pipeline means "
     "no compression. Other extra sections are fine.")
RULE(UNKNOWN_CLASS, "unknown-class", "a template cannot be imported",
     "The name is under openfl or fx_pipelines, and no such class is there; or it is not an "
     "import path at all. Classes of your own are fine.")
RULE(UNKNOWN_SETTING, "unknown-setting", "a built-in class has no such setting",
     "From 1.7 the aggregator and the collaborator stop with a TypeError. Most other classes "
     "ignore the setting, and use the default of the one that was meant.")
RULE(MISSING_KEY, "missing-key", "a section or a setting that OpenFL needs is missing",
     "OpenFL fails when it parses the plan, when it starts, or at the first task.")
RULE(WRONG_TYPE, "wrong-type", "a value has the wrong type",
     "OpenFL checks no types, so it fails later, or takes the text 'false' "
     "for true. Every section must be a mapping.")
RULE(BAD_VALUE, "bad-value", "a value is out of range, or not one of the choices",
     "Choices such as opt_treatment are case-sensitive.")
RULE(RENAMED, "renamed-key", "a setting, class or function has another name in this release",
     "The finding says whether OpenFL fails on the name or ignores it. From "
     "1.7 it ignores tls and disable_client_auth.")
RULE(WRONG_RELEASE, "wrong-release", "something was removed from this release, or is not yet in it",
     "Name the release that the sites run in the workspace's requirements.txt.")
RULE(FLOAT_AS_TEXT, "float-as-text", "a number is read as text",
     "YAML 1.1 needs a dot and a signed exponent: 1e-3 is text, and 1.0e-3 is a number.")
RULE(MISSING_SOURCE, "missing-source", "a class or a task's function is not in src",
     "A plan alone is checked only if it has a src folder. fx runs no Python, and says nothing "
     "if an import or an assignment could supply the name. A function may be a base class's, "
     "so it gets a warning, and only if it is close to another name.")
RULE(KEY_IN_PLAN, "key-in-plan", "a secret key is written in the plan",
     "A plan is copied to every site, logged at start-up and often "
     "committed. fx never prints the line. Replace the key.")
RULE(TLS_OFF, "tls-off", "TLS or client authentication is turned off",
     "Anyone on the network can then read the models, or pose as a site.")
RULE(PERCENTAGES, "percentages", "the task groups' percentages do not work",
     "They must add up to 1, within 0.01. And each one times the number of collaborators, "
     "rounded down, must add up to that number: 0.5 and 0.5 fail with three.")
RULE(GROUP_MEMBERS, "group-members", "static groups do not hold each collaborator once",
     "StaticGroupedAssigner stops unless its groups hold exactly the names in cols.yaml.")
RULE(SELECTED_GROUP, "selected-group", "selected_task_group does not pick one group",
     "It must match exactly one group, and that group needs a "
     "percentage, under the static assigner too.")
RULE(UNDEFINED_TASK, "undefined-task", "a group names a task that does not exist",
     "The aggregator starts, and each site fails when it is given the task.")
RULE(IDLE_TASK, "idle-task", "no collaborator will run a task",
     "The aggregator waits for the task's results at the end of the first round, and fails.")
RULE(TASK_ORDER, "task-order", "local validation comes before training",
     "With 'apply: local' a task validates the model that the site trained "
     "in this round, so training must come earlier in the group.")
RULE(TASK_WEIGHT, "task-weight", "a task's name makes all sites weigh the same",
     "A site reports its data size only for a task with 'train' or 'valid' in its name.")
RULE(BEST_IS_LOSS, "best-is-loss", "the best model is chosen by a loss",
     "OpenFL saves the best model whenever a metric of global validation "
     "rises. With a loss, it keeps the worst. fx's aggregator has "
     "best_metric and lower_is_better for this.")
RULE(NO_BEST_MODEL, "no-best-model", "no task validates the shared model",
     "The best model is chosen by the metrics of a task with 'apply: "
     "global'. Without one, only the last model is saved. From 1.8 the "
     "aggregator crashes instead, unless persist_checkpoint is off.")
RULE(STORED_ROUNDS, "stored-rounds", "a model is dropped while it is still needed",
     "With delta updates a site needs the previous round's model from the aggregator. If "
     "db_store_rounds has dropped it, the site retries for ever.")
RULE(XGBOOST, "xgboost", "a setting breaks XGBoost's model",
     "The model is JSON text that grows each round, so it survives neither "
     "deltas nor a lossy pipeline.")
RULE(STRAGGLERS, "stragglers", "the straggler policy can never be met",
     "The policy waits for more collaborators than there are. Under the "
     "percentage policy the first round never ends, and under the cutoff "
     "policy a round that outlasts the cutoff never does.")
RULE(SECURE_AGGREGATION, "secure-aggregation", "the plan uses OpenFL's secure aggregation",
     "A site's mask is one constant, added to all its values in every round, so the aggregator "
     "can take it off. The masks cancel only if the sites are the same size. Otherwise every "
     "weight is shifted, and the run ends without an error.")
RULE(ROSTER, "roster", "cols.yaml does not list usable names",
     "It needs a list of text under 'collaborators'. Certificate commands "
     "lower-case a name and authorisation does not, so upper case is a trap. An "
     "empty list is fine in a template.")
RULE(DATA_LINE, "data-line", "a line of data.yaml is not name,path",
     "Despite its name, data.yaml is not YAML. Each line is split at its first comma, and only "
     "trailing white space is dropped. A comment starts in the first column.")
RULE(NAME_MISMATCH, "name-mismatch", "cols.yaml and data.yaml name different sites",
     "A site without a line in its data.yaml cannot start, and one that is not in cols.yaml is "
     "refused. Silence this where each site keeps only its own line.")
RULE(LEFTOVER_NAME, "leftover-name", "cols.yaml still lists a template's sites",
     "Certifying a site adds its name and removes none. The aggregator waits for every name in "
     "the list, whether or not there is such a site.")
RULE(SITE_COUNT, "site-count", "collaborator_count is not the number of sites",
     "The loaders of OpenFL's templates split one data set into that many parts. With more "
     "sites than parts, sites train on the same samples or fail. Fewer sites are only a note.")
RULE(SHORT_NAME, "short-name", "OpenFL cannot import a short pipeline name",
     "fx takes 'zstd' as a template. OpenFL needs the import path.")
RULE(CHAIN_ORDER, "chain-order", "a chain's stages make no sense together",
     "The order is quantize, zstd, encrypted, each at most once. OpenFL's "
     "lossy pipelines cannot be chained.")
RULE(LOSSY_ENCRYPTION, "lossy-encryption", "a lossy chain leaves some tensors unencrypted",
     "Under a lossy pipeline OpenFL's own classes encrypt only the deltas, which go one way. "
     "The other direction, the first model, the metrics and most optimizer state go through "
     "NoCompression, and only TLS protects them. That can be nearly all of the traffic. The "
     "classes of fx_pipelines.openfl encrypt everything.")
RULE(LOSSY_DELTAS, "lossy-deltas", "a lossy pipeline runs without delta updates",
     "With the collaborator's deltas off, uploads are not compressed. With the aggregator's "
     "off, the whole model is quantized again each round. With 1.9's PyTorch runner, uploads "
     "after round 0 go whole unless the collaborator's db_store_rounds is 0. The classes of "
     "fx_pipelines.openfl always send differences.")
RULE(EXACT_INIT, "exact-init", "exact_init does not suit the plan's classes",
     "OpenFL's 'fx plan initialize' packs the init file with the pipeline. fx's classes use the "
     "pipeline for differences, and refuse a model that was packed at their rate. With "
     "exact_init, whatever OpenFL packs keeps every bit, so under its own classes nothing is "
     "quantized.")
RULE(STATE_FILE, "state-file", "a state file disagrees with the plan, or is damaged",
     "OpenFL unpacks the init file with the plan's pipeline, whatever "
     "packed it.")
RULE(LAST_AHEAD, "last-ahead", "an earlier run is ahead of the init file",
     "OpenFL starts from the init file, and overwrites best and last. From "
     "1.8 it goes on from its tensor.db instead, if that holds a round.")
RULE(STALE_DATABASE, "stale-database", "the plan has changed since its tensor.db was written",
     "OpenFL stores each tensor under the plan's hash. After an edit it still goes on with the "
     "database's round, but finds no model for it, and the sites wait for ever.")
RULE(PLAIN_DATABASE, "plain-database",
     "a tensor.db keeps models in the clear, though the pipeline encrypts",
     "From 1.8 OpenFL's own aggregator stores every round unpacked, whatever the pipeline, "
     "unless persist_checkpoint is false. The classes of fx_pipelines.openfl never do. A file "
     "that an earlier run left is a warning.")
RULE(STATE_PATH, "state-path", "two state files have one path, or a folder is missing",
     "OpenFL writes best and last in place, so the model that was there is lost. It creates no "
     "folder for them, or for tensor.db. Folders are checked where the init file exists.")
RULE(STATE_ROUND, "state-round", "a state file is already past rounds_to_train",
     "OpenFL resumes from the init file's round, and quits at once if no rounds are left.")
RULE(UNSENT_TENSOR, "unsent-tensor", "the init file holds a tensor that sites never send",
     "Sites send only floats and integers, less those in holdout_tensor_names. The aggregator "
     "saves a model only when it has every tensor of the init file, so all rounds run and "
     "nothing trained is saved. OpenFL's own pipelines store a bool as float32, so under "
     "'none' fx notes a tensor of zeros and ones, and under the lossy ones it cannot tell.")
RULE(FX_CLASSES, "fx-classes", "fx's aggregator or collaborator lacks what it needs",
     "The two classes of fx_pipelines.openfl read only each other's messages, and code them "
     "with one of fx's pipelines. They refuse to start otherwise.")
RULE(LOW_RATE, "low-rate", "OpenFL's own classes run at under 1 bit a value",
     "They code each tensor alone and forget what was lost, and at such a rate that costs "
     "accuracy. They also save best and last at that rate. The classes of fx_pipelines.openfl "
     "carry the loss into the next round, and save exact models.")
RULE(LOSSY_OPTIMIZER, "lossy-optimizer", "shared optimizer state passes through a lossy pipeline",
     "Under CONTINUE_GLOBAL, OpenFL's own classes send the optimizer's state as lossy deltas. "
     "Adam's second moments do not survive that, and training can collapse. The classes of "
     "fx_pipelines.openfl send the state safely.")

/* From here on, only for a machine. */
RULE(PARTY, "party", "it is unclear who this machine is, or where the aggregator is",
     "The private keys in cert tell which parties a machine runs, unless you name them. With "
     "'agg_addr: auto', each party takes its own host name for the aggregator's.")
RULE(PACKAGE, "package", "a Python package is missing, or is the wrong release",
     "OpenFL must be the plan's release, and fx_pipelines that of this program. NumPy 2.4 "
     "crashes OpenFL's own pipelines. fx reads pip's records, and imports nothing.")
RULE(KEY, "key", "the pipeline's key is missing, wrong or open to others",
     "fx finds the key as a live party does, and tries it on the init file.")
RULE(CERTIFICATE, "certificate", "a file that TLS needs is missing or unfit",
     "A party's certificate must be in date, verify against cert/cert_chain.crt, bear the "
     "party's name and match its private key. OpenFL's sites retry for ever otherwise.")
RULE(DATA_PATH, "data-path", "a site's data cannot be read",
     "OpenFL gives the data loader whatever follows the comma in data.yaml. "
     "fx takes it for a path unless it is a number or a URL.")
RULE(DISK, "disk", "the run cannot write its files, or has no room for them",
     "The aggregator writes best and last, and each round to tensor.db or the "
     "history. fx counts 4 bytes a value. The history is packed, so a lack of "
     "room for it is only a warning.")
