#!/usr/bin/env bash
# Writes dist/gpu-bundle.tar.xz from the built checkout. Run it as `./dev gpu-bundle`.
set -euo pipefail

python312=$(PYENV_VERSION=3.12 python3.12 -c 'import sys; print(sys.executable)') ||
  { echo "The bundle is for Python 3.12. Put python3.12, with its headers, on the PATH." >&2; exit 1; }

bundle=build/bundle/gpu-bundle
package=$bundle/site/ferrule
rm -rf $bundle && mkdir -p $package $bundle/lib dist

git ls-files -co --exclude-standard bench examples tests/python tests/saved pyproject.toml | xargs cp --parents -t $bundle
cp tools/gpu_bundle/run $bundle
printf '#!/bin/sh\nexec python3 -m ferrule "$@"\n' | install -D /dev/stdin $bundle/bin/ferrule
rm -r $bundle/tests/python/deploy # They build the runtime from its sources.
cp --parents build/lib/emulator/libcuda.so.1 $bundle
cp -r python/ferrule/. $package && rm $package/_core*.so
find $package -name __pycache__ -prune -exec rm -r {} +
cmake --install build --prefix $package --strip >/dev/null && rm $package/_core*.so
python tools/link_package.py $bundle/site && rm $bundle/site/ferrule.pth

cmake -S tools/gpu_bundle -B build/bundle/extension -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=Release \
  -DCMAKE_CXX_COMPILER_LAUNCHER="$(command -v ccache)" -DPython_EXECUTABLE="$python312" \
  -Dnanobind_ROOT="$(python -m nanobind --cmake_dir)" \
  -DNUMPY_INCLUDE="$(python -c 'import numpy; print(numpy.get_include())')" >/dev/null
cmake --build build/bundle/extension
cmake --install build/bundle/extension --prefix $package --strip >/dev/null

cp -L "$(c++ -print-file-name=libfmt.so)" "$bundle/lib/$(ldd build/lib/libferrule.so | grep -om1 'libfmt[^ ]*' | head -1)"
cp -L "$(c++ -print-file-name=libvulkan.so.1)" $bundle/lib

XZ_OPT="-1 -T0" tar -cJf dist/gpu-bundle.tar.xz -C build/bundle gpu-bundle
du -h dist/gpu-bundle.tar.xz
