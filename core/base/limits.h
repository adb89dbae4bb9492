/* The largest inputs that fx accepts. fx(1) lists them; each is checked before it is used. */
#ifndef FX_CORE_BASE_LIMITS_H
#define FX_CORE_BASE_LIMITS_H

#define FX_MAX_TENSORS 1000000
#define FX_MAX_RANK 64
#define FX_MAX_NAME 4096           /* Bytes in a tensor's name. */
#define FX_MAX_VALUES (1ULL << 40) /* Values in a tensor. */
#define FX_MAX_HEADER 100000000    /* Bytes of JSON or pickle that describe a model. */
#define FX_MAX_PICKLE_VALUES 20000000
#define FX_MAX_PICKLE_REPEATS 4  /* How often over a pickle may use the bytes of its arrays. */
#define FX_MAX_ARRAY_PICKLE 8192 /* Bytes in the pickle of one array, beside its values. */
#define FX_MAX_FLOWER_ROUND (1LL << 31) /* Bytes in the pickle of a round that Flower saved. */
#define FX_MAX_NESTING 100              /* Depth of YAML, and of wrappers in a pickle. */
#define FX_MAX_KERAS_CONFIG (32 << 20)  /* Bytes in the config.json of a .keras. */
#define FX_MAX_PLAN_SIZE (16 << 20)     /* Bytes in plan.yaml, cols.yaml or data.yaml. */
#define FX_MAX_PLAN_NODES 1000000       /* With aliases expanded. */
#define FX_MAX_KEYS 64                  /* Recipients of a file, or keys to open one with. */
#define FX_MAX_PASSPHRASE 1023          /* Bytes. */
#define FX_MAX_ARGON2_KIB (1 << 20)     /* The work that a file can demand for its passphrase. */
#define FX_MAX_ARGON2_PASSES 8
#define FX_MAX_CHAIN 500          /* Differences between a model and a whole one. */
#define FX_MAX_METRICS 1000       /* Of one round. */
#define FX_MAX_LOG_SIZE (1 << 30) /* Bytes in a history's log. */
#define FX_MAX_THREADS 256

#endif
