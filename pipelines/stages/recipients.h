/* Wraps a file's key once for each recipient, and unwraps it with whichever key is at hand. */
#ifndef FX_PIPELINES_STAGES_RECIPIENTS_H
#define FX_PIPELINES_STAGES_RECIPIENTS_H

#include "pipelines/pipeline.h"

/* Appends a stanza for each key of the audience, and one for its passphrase. */
fx_status fx_recipients_wrap(fx_buf *stanzas, const uint8_t file_key[FX_KEY_SIZE],
                             const fx_keyring *audience, fx_error *err);
fx_status fx_recipients_unwrap(fx_span stanzas, uint8_t file_key[FX_KEY_SIZE],
                               const fx_codec_env *env, fx_error *err);

#define FX_PASSPHRASE_LABEL "passphrase"

/* Takes the next stanza and names its recipient: a key id, or "passphrase". False at the end. */
bool fx_recipients_next(fx_cursor *stanzas, fx_label *recipient);
bool fx_recipients_include(fx_cursor stanzas, fx_label recipient);

/* All of them, joined by commas. */
fx_label fx_recipients_label(fx_cursor stanzas);

/* Makes the audience wrap under the salt of the last file that `opener` opened with its passphrase,
 * if the audience has the same one. It must have some passphrase. */
void fx_recipients_follow(fx_keyring *audience, const fx_keyring *opener);

#endif
