/* Usage: kernel_digest [DIGEST]
 * Checks this CPU's vector kernels, and prints the digest of their results or holds it to DIGEST.
 */
#include <inttypes.h>
#include <stdio.h>

#include "core/matrix/matrix.h"
#include "tests/unit/kernel_check.h"

/* The factorings have arithmetic of their own, beside that of the kernels. */
static bool add_factorings(uint64_t *digest)
{
    enum { ROWS = 301, N = 45 };
    static struct {
        double values[N], vectors[N * N], r[N * N];
        float a[ROWS * N];
    } all;
    /* Columns so alike that the QR takes both its passes. */
    for (size_t i = 0; i < FX_COUNT(all.a); i++)
        all.a[i] = (float)fx_random_at(1, i / N) + (float)(fx_random_at(2, i) >> 14);

    fx_matrix a = fx_matrix_of_floats(all.a, ROWS, N);
    fx_scratch scratch = {0};
    fx_error err;
    size_t rank;
    bool ok = fx_matrix_svd(all.values, all.vectors, a, &scratch, &err) == FX_OK &&
              fx_matrix_qr(all.r, &rank, a, &scratch, &err) == FX_OK;
    fx_scratch_release(&scratch);
    for (size_t i = 0; i < sizeof all; i++)
        *digest = *digest * 31 + ((const uint8_t *)&all)[i];
    return ok;
}

int main(int argc, char **argv)
{
    const fx_kernels *table = fx_kernels_fastest();
    kernel_verdict verdict = check_kernels(table);
    if (!add_factorings(&verdict.digest))
        return 1;
    char digest[17];
    snprintf(digest, sizeof digest, "%016" PRIx64, verdict.digest);

    if (verdict.failed) {
        fprintf(stderr, "%s: %s differs at length %zu\n", table->name, verdict.failed,
                verdict.length);
        return 1;
    }
    bool compared_with_itself = table == &fx_kernels_portable;
    if (compared_with_itself)
        fputs("NOT TESTED: this CPU runs no vector kernels, only portable C\n", stderr);
    /* Portable C still gives a digest, but the emulated CPU is there for its vector kernels. */
    if (argc < 2)
        return puts(digest) < 0;
    if (compared_with_itself)
        return 1;
    bool same = strcmp(digest, argv[1]) == 0;
    printf("%s: as portable C, and %s the other architecture\n", table->name,
           same ? "as" : "NOT as");
    return !same;
}
