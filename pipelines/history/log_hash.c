/* The hashes by which the log vouches for its lines and its files. */
#include <sodium.h>

#include "pipelines/history/log.h"

static fx_label in_hex(const uint8_t digest[static FX_LOG_HASH_SIZE])
{
    fx_label label;
    sodium_bin2hex(label.text, sizeof label.text, digest, FX_LOG_HASH_SIZE);
    return label;
}

fx_label fx_log_hash(fx_span text)
{
    uint8_t digest[FX_LOG_HASH_SIZE];
    crypto_generichash(digest, sizeof digest, text.data, text.size, NULL, 0);
    return in_hex(digest);
}

fx_status fx_log_hash_file(const char *path, fx_label *hash, fx_error *err)
{
    uint8_t piece[1 << 16], digest[FX_LOG_HASH_SIZE];
    crypto_generichash_state state;
    fx_input input = {0};
    FX_TRY(fx_input_open(&input, path, err));
    crypto_generichash_init(&state, NULL, 0, sizeof digest);
    fx_status st = FX_OK;
    for (uint64_t done = 0; st == FX_OK && done < input.size; done += sizeof piece) {
        size_t size = FX_MIN(input.size - done, sizeof piece);
        st = fx_input_read(&input, done, piece, size, err);
        crypto_generichash_update(&state, piece, st == FX_OK ? size : 0);
    }
    fx_input_release(&input);
    crypto_generichash_final(&state, digest, sizeof digest);
    *hash = in_hex(digest);
    return fx_wrap(err, st, "cannot read '%s'", path);
}
