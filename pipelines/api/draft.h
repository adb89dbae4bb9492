/* A party's next state, built beside the present one from the chunks of a message as they are
 * packed. All of this needs the party's locks. */
#ifndef FX_PIPELINES_API_DRAFT_H
#define FX_PIPELINES_API_DRAFT_H

#include "pipelines/api/party.h"

/* Set the first four, leave the rest zero, and release it even after a failure. */
typedef struct {
    fx_party *party;
    fx_state state;                  /* Without the parts that are yet to be computed, */
    const fx_model *base, *residual; /* of which these are the indexes. Each is optional. */

    fx_snapshot *next_base, *next_residual; /* In memory. */
    fx_party_file file;
    fx_state_writer writer;
} fx_state_draft;

/* Makes one pack with these options fill the draft. */
fx_status fx_state_draft_begin(fx_state_draft *draft, fx_pack_options *options, fx_error *err);
/* `message` is what that pack made. */
fx_status fx_state_draft_commit(fx_state_draft *draft, fx_bytes message, const fx_model *old_base,
                                fx_error *err);
void fx_state_draft_release(fx_state_draft *draft);

#endif
