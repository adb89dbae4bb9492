/* What outlasts a round: a record of the last step, and a few models as they were before and after
 * it. It is the same bytes in a file and in memory; fx-pbuf(5) gives them. A step goes:
 *
 *     fx_state_open(&last, file, kind)     unless this is the first
 *     fx_state_follow(&next, &last)        then compute from next.before, and set next.after
 *     fx_state_write(&next)                and commit that before the step's output */
#ifndef FX_PIPELINES_ROUNDS_STATE_STATE_H
#define FX_PIPELINES_ROUNDS_STATE_STATE_H

#include "pipelines/pbuf/pack.h"

#define FX_KIND_SENDER "sender" /* Also that of a residual's file, and of a site. */
#define FX_KIND_RECEIVER "receiver"

typedef enum {
    FX_PART_BASE,
    FX_PART_FIRST_MOMENT,
    FX_PART_SECOND_MOMENT,
    FX_PART_RESIDUAL,
    FX_PARTS
} fx_part;

typedef struct {
    const char *kind; /* One of the above, or the name of an optimizer. */
    uint32_t step;    /* The first is 1. */
    bool has_round;   /* The user stated it, or the base did. */
    bool is_inferred; /* The base did. This is not stored. */
    int32_t round;
    uint64_t base;   /* Its checksum, or zero if there was none. */
    uint64_t inputs; /* The sum of theirs. */
} fx_state_record;

static inline int32_t fx_round_after(int32_t round)
{
    return FX_MIN(round, INT32_MAX - 1) + 1;
}

/* Unless the user stated a round, a step has the one after its base's, if that has any. */
void fx_state_infer_round(fx_state_record *step, const fx_model *base);

/* Starts as {0}, which has taken no step. */
typedef struct {
    fx_state_record record;
    /* Their names are indexed. A part that is NULL stands for zeros. */
    const fx_model *before[FX_PARTS], *after[FX_PARTS];
    fx_span subject; /* That of the base. */
    bool is_repeat;

    const fx_model *file; /* If it was read: then it owns its parts, and must be released. */
    fx_arena arena;
} fx_state;

/* `file` is ready to read, and outlives the state. Anything but a state of that kind is refused. */
fx_status fx_state_open(fx_state *state, const fx_model *file, const char *kind, fx_error *err);
void fx_state_release(fx_state *state);

/* The one rule for a repeat. `next` comes with its record, and gets its `step`, `is_repeat` and the
 * `before` of each part, which it borrows from `last`.
 *
 * If the step's output will replace its base, give that as next->before[FX_PART_BASE], and step
 * from what stands there afterwards: the state keeps the base, for a repeat to start from. */
fx_status fx_state_follow(fx_state *next, const fx_state *last, const fx_context *ctx,
                          fx_error *err);
/* Refuses a part, unless it is NULL, that was kept for other names or shapes than the model's. */
fx_status fx_state_check_part(const fx_model *part, const fx_model *model, fx_error *err);

/* Where a state goes. */
typedef struct {
    fx_proto_writer proto;
    const fx_pipeline *pipeline; /* Exact, and of fx's own stages. */
    fx_keyring *audience;
} fx_state_target;

fx_status fx_state_write(const fx_state *state, fx_state_target *target, const fx_context *ctx,
                         fx_error *err);

/* The same for a residual that is yet to be computed: after[FX_PART_RESIDUAL] is only an index, and
 * the state is complete once `packer` has been fed its values. Starts as {0}. */
typedef struct {
    bool awaits_base; /* Set this first if the same goes for the base, which is then fed last. */
    fx_model *contents;
    fx_label record;
    fx_pack_options options;
    fx_packer *packer;
} fx_state_writer;

fx_status fx_state_writer_init(fx_state_writer *writer, const fx_state *state,
                               fx_state_target *target, const fx_context *ctx, fx_error *err);
void fx_state_writer_release(fx_state_writer *writer);

#endif
