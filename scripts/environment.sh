# Sourced by the scripts that set themselves up. They share one environment, and touch nothing outside it.
# It is .venv, unless FEATPIPE_VENV names another folder.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=${FEATPIPE_VENV:-$root/.venv}

# The extra for this machine's GPU driver, or nothing.
gpu_extra() {
    case $(nvidia-smi 2>/dev/null | sed -n 's/.*CUDA Version: \([0-9]*\).*/\1/p') in
        12) echo cuda12 ;;
        1[3-9]) echo cuda13 ;;
    esac
}

# Install the checkout with the given extras, unless it is unchanged since the last time, and put it on the PATH.
use_environment() {
    local python=${PYTHON:-python3} extras stamp sources
    extras=$(IFS=,; echo "$*")
    stamp=$venv/installed-$extras
    if [ ! -x "$venv/bin/pip" ]; then
        "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
            { echo "featpipe needs Python 3.11 or later; name one in PYTHON" >&2; exit 1; }
        "$python" -m venv "$venv"
    fi
    sources=$(cd "$root" && find pyproject.toml setup.py featpipe -type f \
        \( -name '*.[ch]' -o -name pyproject.toml -o -name setup.py \) -exec cat {} + | cksum)
    if [ "$(cat "$stamp" 2>/dev/null)" != "$sources" ]; then
        echo "Installing featpipe${extras:+ with $extras} into $venv, and compiling its C kernels; this takes a minute or two" >&2
        "$venv/bin/pip" install --quiet --disable-pip-version-check --editable "$root${extras:+[$extras]}"
        rm -f "$venv"/installed-*
        echo "$sources" > "$stamp"
    fi
    PATH=$venv/bin:$PATH
}
