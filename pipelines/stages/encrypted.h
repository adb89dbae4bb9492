/* What an encrypted model shows without its key, and what may be shown beside it. */
#ifndef FX_PIPELINES_STAGES_ENCRYPTED_H
#define FX_PIPELINES_STAGES_ENCRYPTED_H

#include "pipelines/chain.h"
#include "pipelines/stages/recipients.h"

/* The wrapped keys in the stage's header, for recipients.h. */
fx_cursor fx_encrypted_stanzas(fx_span header);

/* In hex: a hash of `text` that only the file's recipients can compute. The chain encrypts. */
fx_label fx_encrypted_keyed_hash(const fx_chain *chain, const char *text);

#endif
