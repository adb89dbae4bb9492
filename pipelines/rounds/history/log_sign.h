/* A signature of the log, and so of every file whose hash it holds. The signed comment says how
 * long the log was, so that lines which are added later leave the signature standing. */
#ifndef FX_PIPELINES_ROUNDS_HISTORY_LOG_SIGN_H
#define FX_PIPELINES_ROUNDS_HISTORY_LOG_SIGN_H

#include "core/keys/signature.h"
#include "pipelines/rounds/history/history.h"

/* Signs the log as it was when opened, in place of any earlier signature. */
fx_status fx_history_sign(const fx_history *history, const fx_key *key, fx_error *err);

typedef struct {
    fx_signature signature;
    const char *signer; /* The path of the key; NULL unless the signature holds. */
    uint64_t size;      /* It covers the log up to here. */
} fx_coverage;

fx_status fx_history_check_signature(const fx_history *history, const fx_signers *signers,
                                     fx_coverage *coverage, fx_error *err);

#endif
