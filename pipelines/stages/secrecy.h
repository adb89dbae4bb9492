/* Whether a new file is encrypted, and for whom. fx-key(1) has the rule; this is its one place. */
#ifndef FX_PIPELINES_STAGES_SECRECY_H
#define FX_PIPELINES_STAGES_SECRECY_H

#include "pipelines/pipeline.h"

/* The encrypted files that a new one follows, each as its stanzas. Starts as {0}. */
typedef struct {
    fx_cursor *inputs;
    size_t input_count;
    bool exists;         /* There is such a file, even if it is too damaged to show its stanzas. */
    fx_cursor precedent; /* A base, the round before, or the side file that is replaced. */
} fx_lineage;

/* Copies the stanzas to the arena. Those of a plain file are empty, and change nothing. */
fx_status fx_lineage_add(fx_lineage *lineage, fx_cursor stanzas, bool is_input, fx_arena *arena,
                         fx_error *err);

typedef enum {
    FX_FILE_OUTPUT,   /* A model that the user asked for. */
    FX_FILE_OF_RUN,   /* A round of the history, or the init file of a restart. */
    FX_FILE_SIDE,     /* A residual or a state, which only its writer reads. */
    FX_FILE_OF_PARTY, /* All that a caller of the library writes. It reads with the same keys. */
} fx_file_purpose;

typedef enum { FX_BY_DEFAULT, FX_BY_PLAN, FX_BY_SPEC } fx_pipeline_origin;

typedef struct {
    fx_file_purpose purpose;
    const char *path;
    fx_pipeline_origin origin; /* Of the pipeline; for a side file, of its output's. */
    fx_keyring *offered;       /* The user's keys, and whatever opened the inputs. */
    fx_lineage lineage;
    const char *const *recipients;
    size_t recipient_count;
    bool asks_passphrase;
    fx_keyring *output_audience; /* For a side file. */
    /* Optional. Finds the plan's pipeline, which is read only if it matters. */
    fx_status (*find_plan)(void *user, const fx_pipeline **pipeline, fx_error *err);
    void *user;
} fx_secrecy_facts;

/* Ends `pipeline` in 'encrypted' if it must, and then fills `audience` with at least one key or a
 * passphrase; or refuses. An empty pipeline stands for a training format, and stays empty. Release
 * the audience after a failure too. */
fx_status fx_secrecy_decide(fx_pipeline *pipeline, fx_keyring *audience,
                            const fx_secrecy_facts *facts, const fx_context *ctx, fx_error *err);

#endif
