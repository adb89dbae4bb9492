/* Rules for the files that OpenFL needs for TLS. This is the only user of OpenSSL. */
#include <ctype.h>
#include <errno.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>
#include <sys/stat.h>
#include <time.h>

#include "plans/check/machine/rules.h"

/* Time enough for most runs, and to have a new certificate signed. */
enum { DAYS_OF_NOTICE = 30, SECONDS_A_DAY = 24 * 60 * 60 };

typedef STACK_OF(X509) certificates;

typedef struct {
    const char *prefix, *name;
    const char *certified_name;
    int purpose;
    const char *help;
} party;

#define REPORT(c, severity, help, ...)                                                     \
    fx_add_finding(c, severity, FX_RULE_CERTIFICATE,                                       \
                   fx_line_of(c, fx_plan_setting((c)->plan, "network", "agg_addr")), help, \
                   __VA_ARGS__)

static BIO *open_file(fx_check *c, const char *path, struct stat *info, const char *help)
{
    bool exists = stat(path, info) == 0, is_odd = exists && !S_ISREG(info->st_mode);
    BIO *file = exists && !is_odd ? BIO_new_file(path, "r") : NULL;
    const char *cause = is_odd ? "it is not a file" : strerror(errno);
    if (!file)
        REPORT(c, FX_ERROR, help, "cannot read '%s', which TLS needs: %s", path, cause);
    return file;
}

/* NULL unless there is at least one. The empty passphrase keeps OpenSSL from asking for one. */
static certificates *read_certificates(fx_check *c, const char *path, const char *help)
{
    BIO *file = open_file(c, path, &(struct stat){0}, help);
    certificates *all = NULL;
    for (X509 *next; file && (next = PEM_read_bio_X509(file, NULL, NULL, ""));) {
        all = all ? all : sk_X509_new_null();
        if (!all || !sk_X509_push(all, next)) {
            c->out_of_memory = true;
            X509_free(next);
        }
    }
    if (file && !all)
        REPORT(c, FX_ERROR, help, "'%s' holds no certificate in PEM form", path);
    BIO_free(file);
    return all;
}

static fx_label common_name(const X509 *certificate)
{
    fx_label name = {""};
    X509_NAME_get_text_by_NID(X509_get_subject_name(certificate), NID_commonName, name.text,
                              sizeof name.text);
    return name;
}

static fx_label date_of(const ASN1_TIME *moment)
{
    struct tm parts;
    fx_label date = {"an invalid date"};
    if (ASN1_TIME_to_tm(moment, &parts))
        strftime(date.text, sizeof date.text, "%Y-%m-%d %H:%M UTC", &parts);
    return date;
}

static void check_dates(fx_check *c, const X509 *certificate, const char *path, const char *help)
{
    const ASN1_TIME *start = X509_get0_notBefore(certificate),
                    *end = X509_get0_notAfter(certificate);
    const char *which =
        fx_check_text(c, "the certificate of '%s' in '%s'", common_name(certificate).text, path);
    time_t now = time(NULL);
    if (ASN1_TIME_cmp_time_t(start, now) > 0)
        REPORT(c, FX_ERROR, "check the clocks of this machine and of the one that signed it",
               "%s is not valid before %s", which, date_of(start).text);
    else if (ASN1_TIME_cmp_time_t(end, now) < 0)
        REPORT(c, FX_ERROR, help, "%s expired on %s", which, date_of(end).text);
    else if (ASN1_TIME_cmp_time_t(end, now + (time_t)DAYS_OF_NOTICE * SECONDS_A_DAY) < 0)
        REPORT(c, FX_WARNING, help, "%s expires soon, on %s", which, date_of(end).text);
}

static void check_chain(fx_check *c, party who, certificates *own, certificates *trusted,
                        const char *path)
{
    X509_STORE_CTX *walk = X509_STORE_CTX_new();
    if (walk && X509_STORE_CTX_init(walk, NULL, sk_X509_value(own, 0), own)) {
        X509_STORE_CTX_set0_trusted_stack(walk, trusted);
        X509_STORE_CTX_set_purpose(walk, who.purpose);
        X509_STORE_CTX_set_flags(walk, X509_V_FLAG_NO_CHECK_TIME); /* check_dates says more. */
        if (X509_verify_cert(walk) != 1)
            REPORT(c, FX_ERROR, who.help, "'%s' does not verify against '%s': %s", path,
                   fx_check_path(c, FX_CA_CHAIN),
                   X509_verify_cert_error_string(X509_STORE_CTX_get_error(walk)));
    } else {
        c->out_of_memory = true;
    }
    X509_STORE_CTX_free(walk);
}

/* A site checks the aggregator's name as any TLS client does. The aggregator compares a site's. */
static bool bears_name(X509 *certificate, party who)
{
    const char *name = who.certified_name;
    if (who.purpose == X509_PURPOSE_SSL_CLIENT)
        return fx_streq(common_name(certificate).text, name);
    return X509_check_host(certificate, name, 0, 0, NULL) == 1 ||
           X509_check_ip_asc(certificate, name, 0) == 1;
}

static void check_private_key(fx_check *c, party who, const X509 *certificate)
{
    struct stat info;
    const char *path = fx_check_path(c, fx_check_text(c, "%s%s.key", who.prefix, who.name));
    BIO *file = open_file(c, path, &info, who.help);
    EVP_PKEY *key = file ? PEM_read_bio_PrivateKey(file, NULL, NULL, "") : NULL;
    if (file && !key)
        REPORT(c, FX_ERROR, who.help, "'%s' holds no private key that opens without a passphrase",
               path);
    if (key && certificate && !X509_check_private_key(certificate, key))
        REPORT(c, FX_ERROR, who.help, "'%s' is not the key of the certificate beside it", path);
    if (key && info.st_mode & (S_IRGRP | S_IROTH))
        REPORT(c, FX_ERROR, "'chmod 600' makes it private", "other users can read '%s'", path);
    EVP_PKEY_free(key);
    BIO_free(file);
}

static void check_party(fx_check *c, party who, certificates *trusted)
{
    const char *path = fx_check_path(c, fx_check_text(c, "%s%s.crt", who.prefix, who.name));
    certificates *own = read_certificates(c, path, who.help);
    X509 *certificate = sk_X509_value(own, 0);
    check_private_key(c, who, certificate);
    for (int i = 0; i < sk_X509_num(own); i++)
        check_dates(c, sk_X509_value(own, i), path, who.help);
    if (certificate && trusted)
        check_chain(c, who, own, trusted, path);
    if (certificate && !bears_name(certificate, who))
        REPORT(c, FX_ERROR, who.help, "'%s' is not for '%s'; its common name is '%s'", path,
               who.certified_name, common_name(certificate).text);
    if (certificate)
        fx_add_fact(
            c, "certificate",
            fx_check_text(c, "%s, until %s", path, date_of(X509_get0_notAfter(certificate)).text));
    sk_X509_pop_free(own, X509_free);
}

static party aggregator_on(fx_check *c, const char *host)
{
    char *name = fx_arena_strdup(&c->report->arena, host);
    c->out_of_memory |= !name;
    for (char *at = name; at && *at; at++)
        *at = (char)tolower((unsigned char)*at);
    return (party){FX_AGGREGATOR_PREFIX, name ? name : "", host, X509_PURPOSE_SSL_SERVER,
                   "make one with OpenFL's 'fx aggregator generate-cert-request' and 'certify'"};
}

static party site_named(const fx_check *c, const char *name)
{
    const char *shared =
        fx_node_text(fx_check_setting(c, "aggregator", "single_col_cert_common_name"));
    return (party){FX_SITE_PREFIX, name, shared && *shared ? shared : name, X509_PURPOSE_SSL_CLIENT,
                   "ask for one with OpenFL's 'fx collaborator generate-cert-request', and import "
                   "the answer with 'certify'"};
}

void fx_check_certificates(fx_check *c, const char *host)
{
    static const char help[] = "get it from the federation's certificate authority, which OpenFL's "
                               "'fx workspace certify' sets up on the aggregator";
    bool old_names = c->release <= FX_1_6;
    bool is_mutual = old_names ? fx_check_number(c, "network", "disable_client_auth", 0) == 0
                               : fx_check_number(c, "network", "require_client_auth", 1) != 0;
    if (fx_check_number(c, "network", old_names ? "tls" : "use_tls", 1) == 0)
        return;
    const fx_machine *m = c->report->machine;
    const char *path = fx_check_path(c, FX_CA_CHAIN);
    certificates *trusted = read_certificates(c, path, help);
    for (int i = 0; i < sk_X509_num(trusted); i++)
        check_dates(c, sk_X509_value(trusted, i), path, help);
    if (trusted)
        fx_add_fact(c, "authority", path);
    if (host)
        check_party(c, aggregator_on(c, host), trusted);
    for (size_t i = 0; is_mutual && i < m->site_count; i++)
        check_party(c, site_named(c, m->sites[i]), trusted);
    sk_X509_pop_free(trusted, X509_free);
}
