/* A stage: its settings and both of its passes. Each is one file, and one row in registry.c. */
#ifndef FX_PIPELINES_STAGE_H
#define FX_PIPELINES_STAGE_H

#include "core/formats/proto.h"
#include "core/keys/keyring.h"
#include "core/model/model.h"

typedef enum {
    FX_SETTING_INTEGER,
    FX_SETTING_NUMBER,
    FX_SETTING_BOOLEAN,
    FX_SETTING_TEXT,
    FX_SETTING_LIST /* Of text. */
} fx_setting_type;

/* This one description serves plans, --pipeline, validation, help and file headers. */
typedef struct {
    const char *name;
    fx_setting_type type;
    double min, max, fallback; /* For numbers. A fallback out of range means there is no default. */
    const char *help;
    bool recorded; /* Written to the header of a file, for inspect. */
    bool is_path;  /* In a plan, it starts at the workspace root. */
    /* For a round's settings: words that stand for the highest values, the last one for `max`. */
    const char *const *words;
} fx_setting;

typedef struct {
    bool given;
    double number;
    const char **texts;
    size_t text_count;
} fx_value;

enum { FX_MAX_SETTINGS = 12 };

/* Gives a stage its table of settings. One that is too long does not compile. */
#define FX_SETTINGS(table)                                                                    \
    .settings = (table),                                                                      \
    .setting_count = FX_COUNT(table) + 0 * sizeof(struct {                                    \
                                           _Static_assert(FX_COUNT(table) <= FX_MAX_SETTINGS, \
                                                          "raise FX_MAX_SETTINGS");           \
                                           int unused;                                        \
                                       })

typedef struct fx_stage fx_stage;

/* A stage with a value for each of its settings, in the order of its table. */
typedef struct {
    const fx_stage *stage;
    fx_value values[FX_MAX_SETTINGS];
} fx_step;

/* fx's own stages are codecs: they work on one chunk at a time, and can be chained. */

/* No codec makes a chunk larger by more than this, but for the factors that a chunk of a difference
 * may carry for others. Those take up to so many times its own size. */
enum { FX_CODEC_GROWTH = 32, FX_FACTOR_ROOM = 2 };

typedef struct {
    uint8_t *data;
    size_t size, capacity;
} fx_room;

/* Why a chunk may take more than its share of `bits`. The first is true of every chunk. */
typedef enum {
    FX_CAUSE_HEADERS,
    FX_CAUSE_SMALL,
    FX_CAUSE_EXCLUDED,
    FX_CAUSE_NO_WEIGHT,
    FX_CAUSE_WHOLE,
    FX_CAUSE_RELATIVE,
    FX_CAUSE_NO_GRID,
    FX_CAUSE_ESCAPES,
    FX_CAUSE_LINES,
    FX_CAUSE_NEW,
    FX_CAUSES
} fx_cause;

typedef struct fx_factor_cache fx_factor_cache;

/* The other chunks of a tensor that is being read. */
typedef struct {
    /* Puts what the first stage stored on the scratch: nothing, if the chunk was left out. */
    fx_status (*fetch)(const void *user, uint64_t chunk, fx_span *stored, fx_scratch *scratch,
                       fx_error *err);
    const void *user;
    fx_factor_cache *cache;
} fx_siblings;

typedef struct {
    const fx_step *step;
    unsigned version, format_version; /* Of the stage and of the file, as they are stored. */
    void *state;                      /* From `begin` or `resume`. */
    const fx_tensor *tensor;
    uint32_t position; /* Of the tensor in its file. */
    uint64_t index;    /* Of the chunk in the tensor. */
    bool has_values;   /* False after another stage, whose output is just bytes. */
    bool in_haste;     /* Forward: time counts for more than size. */
    fx_span binding;   /* What the chunk belongs to, for a stage that authenticates. */
    size_t overhead;   /* Bytes that will be stored for this chunk besides this stage's output. */
    /* The same chunk of the base, in the tensor's dtype; NULL if the tensor is stored whole. */
    const void *base;
    const void *unpredicted;     /* The true base, if a stage has put a prediction in its place. */
    const fx_siblings *siblings; /* Optional, backward. */
    /* Optional, forward: a float for each value, of what earlier packs lost. A lossy stage adds
     * that to the values, and leaves there what it loses in turn. It needs `restored` too. */
    float *residual;
    /* Optional, forward: a lossy stage stores here the very values that backward will give. */
    void *restored;
    fx_cause *cause; /* Optional, forward: a lossy stage may change it. */
    fx_scratch *scratch;
} fx_coding;

/* Called from many threads at once. Backward must expect any input at all. */
typedef fx_status fx_codec_fn(const fx_coding *coding, fx_span in, fx_room *out, fx_error *err);

typedef struct {
    fx_keyring *keys; /* To read: the keys to try. To write: those to encrypt for. */
    const fx_context *ctx;
    bool whole_file;          /* False for a tensor that travels alone. */
    const fx_model *model;    /* To write: all that will pass through the stage. */
    const fx_model *base;     /* To write, and optional: a counterpart of the model. */
    const fx_model *residual; /* Likewise, as floats. */
    bool has_metadata;        /* For writing: the file will have an appendix. */
} fx_codec_env;

/* The chunks at the position after the last tensor's. */
enum { FX_CLOSING_NOTE, FX_CLOSING_METADATA, FX_CLOSING_CHUNKS };

typedef struct {
    uint8_t id; /* As stored in files. */
    /* The one that is written. Earlier ones stay readable, and a lossy stage's chunks must mean
     * the same in every later one, since they are carried into new files as they are. */
    uint8_t newest_version;
    uint8_t whole_version; /* Optional: an earlier one, which is written if there is no base. */
    bool takes_base;       /* As the first stage, it can store a difference. */
    int order;             /* A chain must ascend. */
    const char *order_reason;
    size_t overhead; /* Bytes that it usually adds to a chunk from an earlier stage. */
    /* Optional, all three. `begin` prepares for writing and appends what `resume` will need. */
    fx_status (*begin)(const fx_step *step, const fx_codec_env *env, fx_buf *header, void **state,
                       fx_error *err);
    fx_status (*resume)(fx_span header, unsigned version, const fx_codec_env *env, void **state,
                        fx_error *err);
    void (*end)(void *state);
    /* Optional, for a first stage whose `begin` made a state: `survey` is shown each chunk as
     * `forward` will be, from many threads. `settle` follows. Then `ready` comes before each
     * stretch of tensors is written, and may bring its `end` nearer. */
    fx_status (*survey)(const fx_coding *coding, fx_span in, fx_error *err);
    fx_status (*settle)(void *state, fx_error *err);
    fx_status (*ready)(void *state, size_t first, size_t *end, fx_error *err);
    fx_codec_fn *forward, *backward;
} fx_codec;

struct fx_stage {
    const char *name;       /* The short name. */
    const char *class_name; /* In Python. */
    const char *module;     /* For OpenFL's: the module under openfl.pipelines that defines it. */
    const char *summary;
    const char *workspace_settings; /* Optional: those of a new workspace, as in a SPEC. */
    bool lossy; /* If false, backward restores every bit of what the stage can store. */
    bool encrypts, masks;
    const fx_setting *settings;
    size_t setting_count;
    fx_status (*check)(const fx_step *step, fx_error *err); /* Optional: settings that clash. */
    /* Optional: the dtype that a tensor must be cast to first. */
    fx_dtype (*stored_dtype)(const fx_step *step, fx_dtype dtype);
    const fx_codec *codec; /* One of these two is set. */
    const struct fx_layout *layout;
};

/* Those that other code refers to. A stage needs no line here. */
extern const fx_stage fx_stage_none, fx_stage_quantize, fx_stage_stc, fx_stage_random_shift;

/* Ends with NULL. */
extern const fx_stage *const fx_stages[];

#define FX_CHAIN_TEMPLATE "fx_pipelines.ChainPipeline"

/* Takes a short name in any letter case, or any import path. NULL if there is no such stage. */
const fx_stage *fx_stage_find(const char *name);
/* The import path to write in a plan. */
fx_label fx_stage_template(const fx_stage *stage);
/* The known name that `name` is probably a slip for, in the same style; empty if none. */
fx_label fx_stage_suggest(const char *name);
/* True for "chain" and the chain's import path. */
bool fx_stage_is_chain(const char *name);
/* True for the import path of a class that belongs to neither OpenFL nor fx. */
bool fx_stage_is_custom(const char *name);

#endif
