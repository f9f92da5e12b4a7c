//! Which instructions the kernels use. Chosen at run time, so one binary suits every processor.

use std::fmt;
use std::str::FromStr;

/// A set of kernels. A value of this type is proof that this processor can run them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Path(Isa);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Isa {
    /// AVX-512, with products on the matrix unit.
    #[cfg(target_arch = "x86_64")]
    Amx,
    #[cfg(target_arch = "x86_64")]
    Avx512Bf16,
    #[cfg(target_arch = "x86_64")]
    Avx512,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "aarch64")]
    Neon,
    Plain,
}

#[derive(Debug, thiserror::Error)]
#[error("this processor has no kernel path called `{name}`; choose from: auto, {available}")]
pub struct PathError {
    name: String,
    available: String,
}

impl Path {
    /// What this processor can run, fastest first.
    #[cfg_attr(not(target_arch = "x86_64"), expect(clippy::vec_init_then_push))]
    pub fn available() -> Vec<Self> {
        let mut paths = Vec::new();
        #[cfg(target_arch = "x86_64")]
        {
            use std::arch::is_x86_feature_detected as has;
            if has!("avx512bw") && has!("avx512dq") && has!("avx512vl") {
                if has!("avx512bf16") {
                    paths.extend(crate::tile::amx::IS_USABLE.then_some(Self(Isa::Amx)));
                    paths.push(Self(Isa::Avx512Bf16));
                }
                paths.push(Self(Isa::Avx512));
            }
            if has!("avx2") && has!("fma") {
                paths.push(Self(Isa::Avx2));
            }
        }
        #[cfg(target_arch = "aarch64")]
        paths.push(Self(Isa::Neon));
        paths.push(Self(Isa::Plain));
        paths
    }

    pub fn best() -> Self {
        Self::available()[0]
    }

    pub(crate) fn isa(self) -> Isa {
        self.0
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.0 {
            #[cfg(target_arch = "x86_64")]
            Isa::Amx => "amx-bf16",
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512Bf16 => "avx512-bf16",
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512 => "avx512",
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 => "avx2",
            #[cfg(target_arch = "aarch64")]
            Isa::Neon => "neon",
            Isa::Plain => "plain",
        })
    }
}

impl FromStr for Path {
    type Err = PathError;

    fn from_str(name: &str) -> Result<Self, PathError> {
        let paths = Self::available();
        let names: Vec<_> = paths.iter().map(Self::to_string).collect();
        let wanted = name.to_lowercase().replace('_', "-");
        match names.iter().position(|known| *known == wanted) {
            Some(index) => Ok(paths[index]),
            None if wanted == "auto" => Ok(paths[0]),
            None => Err(PathError { name: name.to_owned(), available: names.join(", ") }),
        }
    }
}

/// Defines a function that takes a [`Path`] before its written arguments, and whose body is
/// compiled once for each path's vector width. Helpers that it calls must be `#[inline(always)]`.
macro_rules! vectorised {
    ($(#[$doc:meta])* $vis:vis fn $name:ident($($arg:ident: $type:ty),* $(,)?) $(-> $out:ty)? $body:block) => {
        $(#[$doc])*
        $vis fn $name(path: $crate::Path, $($arg: $type),*) $(-> $out)? {
            #[inline(always)]
            fn body($($arg: $type),*) $(-> $out)? $body

            #[cfg(target_arch = "x86_64")]
            #[target_feature(enable = "avx512bw,avx512dq,avx512vl")]
            fn avx512($($arg: $type),*) $(-> $out)? {
                body($($arg),*)
            }

            #[cfg(target_arch = "x86_64")]
            #[target_feature(enable = "avx2,fma")]
            fn avx2($($arg: $type),*) $(-> $out)? {
                body($($arg),*)
            }

            match path.isa() {
                // SAFETY: a `Path` exists only for instructions that this processor has.
                #[cfg(target_arch = "x86_64")]
                $crate::path::Isa::Amx | $crate::path::Isa::Avx512Bf16 | $crate::path::Isa::Avx512 => unsafe {
                    avx512($($arg),*)
                },
                // SAFETY: as above.
                #[cfg(target_arch = "x86_64")]
                $crate::path::Isa::Avx2 => unsafe { avx2($($arg),*) },
                _ => body($($arg),*),
            }
        }
    };
}
pub(crate) use vectorised;
