/* The hashes by which the log vouches for its lines and its files. */
#include <sodium.h>

#include "core/keys/signature.h"
#include "pipelines/rounds/history/log.h"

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

fx_status fx_log_hash_file(const char *path, fx_label *hash, const fx_context *ctx, fx_error *err)
{
    uint8_t digest[FX_LOG_HASH_SIZE] = {0};
    fx_input input = {0};
    FX_TRY(fx_input_open(&input, path, err));
    fx_status st = fx_input_digest(&input, digest, sizeof digest, ctx, err);
    fx_input_release(&input);
    *hash = in_hex(digest);
    return fx_wrap(err, st, "cannot read '%s'", path);
}
