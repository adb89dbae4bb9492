/* The id that files and messages know a key by. */
#ifndef FX_CORE_KEYS_ID_H
#define FX_CORE_KEYS_ID_H

#include <sodium.h>

#include "core/base/text.h"

enum { FX_KEY_SIZE = 32, FX_KEY_ID_SIZE = 8 };

static inline fx_label fx_key_id_label(const uint8_t id[FX_KEY_ID_SIZE])
{
    fx_label label;
    sodium_bin2hex(label.text, sizeof label.text, id, FX_KEY_ID_SIZE);
    return label;
}

#endif
