/* Hashes a file a piece at a time. */
#include "core/keys/digest.h"

#include <sodium.h>

static fx_status absorb(void *state, fx_span piece, fx_error *err)
{
    (void)err;
    crypto_generichash_update(state, piece.data, piece.size);
    return FX_OK;
}

fx_status fx_input_digest(const fx_input *input, uint8_t *digest, size_t size, fx_error *err)
{
    crypto_generichash_state state;
    crypto_generichash_init(&state, NULL, 0, size);
    FX_TRY(fx_input_each_piece(input, 0, input->size, absorb, &state, err));
    crypto_generichash_final(&state, digest, size);
    return fx_input_check_unchanged(input, err);
}
