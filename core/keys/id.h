/* The size of every key, and the id that files and messages know one by. */
#ifndef FX_CORE_KEYS_ID_H
#define FX_CORE_KEYS_ID_H

#include "core/base/text.h"

enum { FX_KEY_SIZE = 32, FX_KEY_ID_SIZE = 8 };

fx_label fx_key_id_label(const uint8_t id[FX_KEY_ID_SIZE]);

#endif
