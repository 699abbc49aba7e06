//! Why a part of the debug info could not be read. Valid input that is beyond us is never called damaged.

use gimli::constants as dw;

const LLVM_ADDRX_OFFSET: dw::DwForm = dw::DwForm(0x2001);

#[derive(Debug, thiserror::Error)]
pub(super) enum Flaw {
    #[error("is damaged: {0}")]
    Damaged(String),
    #[error("uses {0}, which dwcheck does not support")]
    Unsupported(&'static str),
}

impl From<gimli::Error> for Flaw {
    fn from(error: gimli::Error) -> Self {
        match error {
            gimli::Error::UnknownVersion(6) => Self::Unsupported("DWARF 6 (-gdwarf-6)"),
            gimli::Error::UnknownForm(LLVM_ADDRX_OFFSET) => {
                Self::Unsupported("DW_FORM_LLVM_addrx_offset (-minimize-addr-in-v5=Form)")
            }
            gimli::Error::UnknownLocListsEntry(dw::DW_LLE_GNU_view_pair) => {
                Self::Unsupported("DW_LLE_GNU_view_pair (-gvariable-location-views=incompat5)")
            }
            other => Self::Damaged(other.to_string()),
        }
    }
}

impl From<&str> for Flaw {
    fn from(reason: &str) -> Self {
        Self::Damaged(reason.into())
    }
}
