/* A site's part in a masked round, for the command and the library alike:
 *
 *     fx_masking_begin(&masking, &request)   then start the state `masking.next`
 *     fx_masking_run(&masking, ...)          which hands over that state's residual
 *
 * Then commit the state, and pack `masking.upload` exactly. */
#ifndef FX_PIPELINES_ROUNDS_MASKS_SITE_H
#define FX_PIPELINES_ROUNDS_MASKS_SITE_H

#include "pipelines/rounds/masks/ledger.h"
#include "pipelines/rounds/masks/streams.h"
#include "pipelines/rounds/state/state.h"

typedef struct {
    const fx_pipeline *pipeline; /* It masks. */
    const fx_roster *roster;
    const char *const *key_files; /* Tried before the pipeline's own, and FX_KEY_FILE. */
    size_t key_file_count;
    const fx_model *model, *base; /* Ready to read, with their names indexed. */
    double weight;
    int32_t round;
    const char *subject; /* The same at all sites. It may be empty. */
    const fx_state *last;
    const fx_context *ctx;
} fx_masking_request;

typedef fx_status fx_residual_fn(void *user, const fx_packed_chunk *packed, fx_error *err);

/* Starts as {0}. Release it even after a failure. */
typedef struct {
    fx_state next;    /* Its new residual is only an index. */
    fx_model *upload; /* Set once the ledger has it. */

    fx_masking_request request;
    fx_model *base, *residual;
    fx_map map;
    fx_mask_header header;
    fx_key *key;
    fx_ledger ledger;
    fx_streams *streams;
    fx_arena arena;
} fx_masking;

/* Only finds the site's key and checks its ledger, for which it needs no models and no state. */
fx_status fx_masking_identify(fx_masking *self, const fx_masking_request *request, fx_error *err);
fx_status fx_masking_begin(fx_masking *self, const fx_masking_request *request, fx_error *err);
/* `keep` hears of each chunk of the residual, as `on_chunk` does in a pack. */
fx_status fx_masking_run(fx_masking *self, fx_residual_fn *keep, void *user, fx_error *err);
void fx_masking_release(fx_masking *self);

#endif
