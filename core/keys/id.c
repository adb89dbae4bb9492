/* Shows a key's id. */
#include "core/keys/id.h"

#include <sodium.h>

fx_label fx_key_id_label(const uint8_t id[FX_KEY_ID_SIZE])
{
    fx_label label;
    sodium_bin2hex(label.text, sizeof label.text, id, FX_KEY_ID_SIZE);
    return label;
}
