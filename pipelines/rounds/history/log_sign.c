/* Signs the log, and finds how much of it a signature covers. */
#include "pipelines/rounds/history/log_sign.h"

#include <inttypes.h>
#include <stdlib.h>

static const char comment_start[] = "fx-history bytes=";

fx_status fx_history_sign(const fx_history *h, const fx_key *key, fx_error *err)
{
    fx_line comment = {""};
    fx_line_add(&comment, "", "%s%" PRIu64 " rounds=%zu head=%s", comment_start, h->log_size,
                h->count, h->head.text);
    fx_input log = fx_input_over((fx_span){h->text.data, h->log_size});
    return fx_signature_write(&log, h->log_path, key, comment.text, true, &(fx_context){0}, err);
}

fx_status fx_history_check_signature(const fx_history *h, const fx_signers *signers,
                                     fx_coverage *coverage, fx_error *err)
{
    const char *comment = coverage->signature.comment;
    coverage->signer = NULL;
    FX_TRY(fx_signature_read(h->log_path, signers, &coverage->signature, err));
    /* A signature that minisign made is of the whole log. */
    coverage->size = fx_starts_with(comment, comment_start)
                         ? strtoull(comment + strlen(comment_start), NULL, 10)
                         : h->text.size;
    if (coverage->size > h->text.size)
        return fx_fail_with_hint(err, FX_ERR_DATA, "restore it from a copy",
                                 "'%s' was cut after it was signed: it had %" PRIu64
                                 " bytes, and has %zu",
                                 h->log_path, coverage->size, h->text.size);
    fx_input log = fx_input_over((fx_span){h->text.data, coverage->size});
    return fx_signature_check(&log, h->log_path, signers, &coverage->signature, &coverage->signer,
                              &(fx_context){0}, err);
}
