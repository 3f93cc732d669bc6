//! Groups of settings are structs that can grow, so each field needs a method to set it.

/// Defines a group with its defaults, and for each field a documented setter and a key in config
/// files: its name, or what follows `as`.
macro_rules! settings_group {
    (
        $(#[$meta:meta])*
        pub struct $Group:ident {
            $($(#[doc = $doc:literal])+ $field:ident $(as $key:literal)?: $Type:ty = $default:expr,)+
        }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq)]
        #[must_use]
        pub struct $Group {
            $(pub(crate) $field: $Type,)+
        }

        impl Default for $Group {
            fn default() -> Self {
                Self { $($field: $default,)+ }
            }
        }

        #[cfg(feature = "config")]
        impl super::read::Setting for $Group {
            fn keys(&mut self, visit: super::read::Visit) {
                $(visit([$($key,)? stringify!($field)][0], &mut self.$field);)+
            }
        }

        impl $Group {$(
            $(#[doc = $doc])+
            pub fn $field(mut self, $field: $Type) -> Self {
                self.$field = $field;
                self
            }
        )+}
    };
}

pub(super) use settings_group;
