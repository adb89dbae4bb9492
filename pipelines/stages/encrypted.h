/* What an encrypted model shows without its key. */
#ifndef FX_PIPELINES_STAGES_ENCRYPTED_H
#define FX_PIPELINES_STAGES_ENCRYPTED_H

#include "pipelines/pbuf/unpack.h"
#include "pipelines/stages/recipients.h"

/* Its wrapped keys, for recipients.h; nothing for NULL, or for a model that is not encrypted. */
fx_cursor fx_encrypted_stanzas(const fx_packing *packing);

#endif
